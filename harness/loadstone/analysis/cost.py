"""Works out what a result cost, in money and in memory."""

from loadstone.trial.result import CostPerMillion, Result


def cost_per_million(per_hour: float, samples_per_second: float, tokens_per_sample: float | None) -> CostPerMillion:
    """Take the machines to be paid for by the hour, and to answer at this rate all the time."""
    samples = per_hour / (3600 * samples_per_second) * 1e6
    return CostPerMillion(samples=samples, output_tokens=samples / tokens_per_sample if tokens_per_sample else None)


def peak_memory_bytes(result: Result) -> float | None:
    """Add up the peaks of the processes that run the model: on their GPUs if they have any, or else on their hosts."""
    on_gpus = {gpu.uuid: gpu.peak_memory_bytes or 0 for process in result.telemetry for gpu in process.gpus}
    return sum(on_gpus.values()) or sum(process.peak_memory_bytes or 0 for process in result.telemetry) or None
