"""Adds up the GPUs' energy from a trial's telemetry, and warns of what looks wrong in it."""

from collections.abc import Iterator, Sequence

from loadstone.sdk.units import figure
from loadstone.trial.result import GpuTelemetry, Telemetry, Tokens

# NVML's power is a one-second average, so it lags in a shorter window than this.
_SETTLED_SECONDS, _DISAGREEMENT = 5, 0.15


def joules_per_sample(telemetry: Sequence[Telemetry], answered: int) -> float | None:
    """Give the GPUs' energy for each sample. A GPU that several nodes share counts once."""
    energies = [gpu.energy_j for gpu in {gpu.uuid: gpu for host in telemetry for gpu in host.gpus}.values()]
    return sum(filter(None, energies)) / answered if answered and energies and all(energies) else None


def joules_per_token(telemetry: Sequence[Telemetry], tokens: Tokens | None) -> float | None:
    """Give the GPUs' energy for each token of output. It includes what reading the prompts took."""
    return joules_per_sample(telemetry, tokens.output) if tokens and tokens.output else None


def telemetry_warnings(telemetry: Sequence[Telemetry]) -> Iterator[str]:
    for host in telemetry:
        for gpu in host.gpus:
            if gpu.throttling:
                yield f"{gpu.name} ({gpu.uuid}) was throttled: {', '.join(gpu.throttling)}."
            if host.seconds > _SETTLED_SECONDS and (counted := _disagreeing_watts(gpu, host.seconds)):
                yield (
                    f"The energy counter of {gpu.uuid} gives {figure(counted)} W, but its power readings "
                    f"{figure(gpu.power_w or 0)} W."
                )


def _disagreeing_watts(gpu: GpuTelemetry, seconds: float) -> float | None:
    watts = (gpu.energy_j or 0) / seconds
    return watts if watts and gpu.power_w and abs(gpu.power_w / watts - 1) > _DISAGREEMENT else None
