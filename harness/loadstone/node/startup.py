"""Loads a node's model and warms it up."""

from dataclasses import dataclass
from typing import Any

from loadstone.config.schema import Config
from loadstone.engine.engine import Engine
from loadstone.engine.sizing import size_engine
from loadstone.errors import InputError, RunError
from loadstone.node.inference import Inference
from loadstone.plugins.model import Model
from loadstone.rehearsal import Rehearsal


@dataclass(frozen=True)
class Started:
    engine: Engine
    inference: Inference
    # The fields of NodeInfo that were unknown until now.
    info: dict[str, Any]


def start_model(config: Config, name: str, cores: int) -> Started:
    assert config.model is not None
    model: Model = config.model.create()
    resources = model.resources()
    description = model.describe()
    settings = size_engine(config.engine, resources, cores, None)
    model.load()
    engine = Engine(model, description.signature, resources, settings, isolate_failures=True)
    if example := model.example():
        try:
            description.signature.check(example)
            model.check(example)
        except InputError as error:
            raise _cannot_warm_up(str(error)) from error
        engine.start(warm_up := Rehearsal())
        engine.submit(0, [example] * 2 * settings.width)
        engine.flush()
        if fault := warm_up.first_fault(2 * settings.width):
            raise _cannot_warm_up(fault)
    info = {
        "description": description,
        "fingerprint": model.fingerprint() or config.model.fingerprint(),
        "resolved": resources.resolved,
        "engine": settings.shown(),
        "width": settings.width,
    }
    return Started(engine, Inference(name, model, description.signature), info)


def _cannot_warm_up(fault: str) -> RunError:
    return RunError(f"its warm-up failed: {fault.rstrip('.')}. If it needs particular inputs, define `example`.")
