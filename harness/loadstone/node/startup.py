"""Loads a node's model and warms it up."""

from dataclasses import dataclass, replace
from typing import TypedDict

from pydantic import JsonValue

from loadstone.config.choice import Choice
from loadstone.config.schema import Config
from loadstone.engine.engine import Engine
from loadstone.engine.generation import Reply
from loadstone.engine.host import SAMPLES_TO_TRY, Host
from loadstone.engine.language_host import LanguageHost
from loadstone.engine.sizing import size_engine
from loadstone.node.inference import Inference
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.input_maker import InputMaker
from loadstone.sdk.language_model import GenerationRequest, LanguageModel
from loadstone.sdk.model import Description
from loadstone.sdk.signature import Arrays, Tensor
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.target import Target
from loadstone.trial.untimed import UntimedSink


class ModelInfo(TypedDict):
    """Holds the fields of NodeInfo that are unknown until the model is loaded."""

    description: Description
    optional_inputs: dict[str, Tensor | None]
    spare_outputs: tuple[str, ...]
    fingerprint: str | None
    resolved: dict[str, JsonValue]
    option_digests: dict[str, str]
    engine: EngineSettings
    width: int


@dataclass(frozen=True)
class Started:
    engine: Target
    # The engine skips the tickets that are put here.
    abandoned: set[int]
    inference: Inference
    # The engine, if a lone client may have one of its instances to itself.
    lender: Engine | None
    gpus: tuple[str, ...]
    info: ModelInfo


@dataclass(frozen=True)
class StartedLanguageModel:
    model: LanguageModel
    gpus: tuple[str, ...]
    info: ModelInfo


def start_model(config: Config, name: str, cores: int, memory: int | None) -> Started | StartedLanguageModel:
    assert config.model is not None
    if config.model.generates:
        return _start_language_model(config.model, LanguageHost(config.model, config.engine, memory), cores)
    host = Host(config.model, config.engine, memory)
    if host.makes_guesses:
        host.try_out(_generated_samples(host.description))
    model, resources, description = host.model, host.resources, host.description
    settings = size_engine(config.engine, resources, cores, None)
    host.load()
    abandoned: set[int] = set()
    engine = host.start(settings, isolate_failures=True, abandoned=abandoned)
    if example := model.example():
        settings = replace(settings, sample_items=max(map(len, example.values())))
        try:
            description.signature.check(example)
            model.check(example)
        except InputError as error:
            raise _cannot_warm_up(str(error)) from error
        _warm_up(engine, [example] * (2 * settings.width))
    inference = Inference(name, model, description.signature, settings.max_batch)
    lender = engine if isinstance(engine, Engine) and not settings.max_wait else None
    return Started(engine, abandoned, inference, lender, host.gpus, _model_info(config.model, host, settings))


def _start_language_model(choice: Choice, host: LanguageHost, cores: int) -> StartedLanguageModel:
    host.load()
    # The first request would otherwise pay for the tokenizer's and the model's first use.
    request = GenerationRequest(host.model.encode_chat([{"role": "user", "content": "Hello"}]), output_tokens=2)
    list(Reply(host.model, request).pieces())
    return StartedLanguageModel(host.model, host.gpus, _model_info(choice, host, host.settings(cores)))


def _model_info(choice: Choice, host: Host, settings: EngineSettings) -> ModelInfo:
    return {
        "description": host.description,
        "optional_inputs": host.description.signature.optional,
        "spare_outputs": host.description.signature.spare_outputs,
        "fingerprint": host.load(),
        "resolved": host.resources.resolved,
        "option_digests": choice.option_digests(),
        "engine": settings,
        "width": settings.width,
    }


def _generated_samples(description: Description) -> list[Arrays]:
    try:
        maker = InputMaker(description)
    except InputError:
        return []
    return [maker.sample(0, index) for index in range(SAMPLES_TO_TRY)] if maker.tensors else []


def _warm_up(engine: Target, samples: list[Arrays]) -> None:
    sink = UntimedSink()
    engine.start(sink)
    engine.submit(0, samples)
    engine.flush()
    if fault := sink.first_fault(len(samples)):
        raise _cannot_warm_up(str(fault))


def _cannot_warm_up(fault: str) -> RunError:
    return RunError(f"its warm-up failed: {fault.rstrip('.')}. If it needs particular inputs, define `example`.")
