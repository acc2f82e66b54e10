"""Turns the `engine` section's `auto` values into numbers."""

import math

from loadstone.config.scenarios import MultiStream, Offline, ScenarioOptions, SingleStream
from loadstone.config.schema import EngineOptions
from loadstone.sdk.errors import InputError
from loadstone.sdk.model import Resources
from loadstone.trial.engine_settings import EngineSettings

# Between one core an instance, best for throughput, and all cores on one, best for latency.
_SERVER_CORES_PER_INSTANCE = 4


def size_engine(
    options: EngineOptions, model: Resources, cores: int, scenario: ScenarioOptions | None, sample_items: int = 1
) -> EngineSettings:
    """Choose the settings that suit the scenario. With none, as on a node, they are those for Server."""
    instances = options.instances or _instances(model, cores, scenario)
    max_batch = options.max_batch
    if max_batch is None:
        max_batch = model.best_batch or model.batch_limit or 0
        if max_batch and isinstance(scenario, MultiStream) and instances > 1:
            # Otherwise the first instance takes the whole query and the others idle.
            max_batch = min(max_batch, math.ceil(scenario.samples_per_query / instances) * sample_items)
    elif model.batch_limit and max_batch > model.batch_limit:
        raise InputError(
            f"engine.max_batch is {max_batch}, but with these options the model takes at most "
            f"{model.batch_limit} a batch. Set engine.max_batch: auto."
        )
    settings = EngineSettings(
        instances=instances,
        threads=max(1, cores // instances),
        max_batch=max_batch,
        max_wait=options.max_wait or 0.0,
        offload_above=options.offload.above if options.offload else None,
        sample_items=sample_items,
    )
    return settings.for_one_query_at_a_time() if scenario and scenario.scenario.closed_loop else settings


def _instances(model: Resources, cores: int, scenario: ScenarioOptions | None) -> int:
    if not model.parallel or isinstance(scenario, SingleStream):
        return 1
    if model.devices != ("cpu",):
        return len(model.devices) * model.per_gpu
    if isinstance(scenario, Offline):
        return cores
    if isinstance(scenario, MultiStream):
        return min(cores, scenario.samples_per_query)
    return max(1, cores // _SERVER_CORES_PER_INSTANCE)
