"""Creates and loads a language model, for a local run or a node."""

from loadstone.config.choice import Choice
from loadstone.config.schema import EngineOptions
from loadstone.engine.host import Host
from loadstone.engine.slots import check_slots
from loadstone.sdk.errors import InputError
from loadstone.sdk.language_model import LanguageModel
from loadstone.trial.engine_settings import EngineSettings


class LanguageHost(Host):
    model: LanguageModel

    def __init__(self, choice: Choice, engine: EngineOptions, memory: int | None = None) -> None:
        for key, value in engine:
            if value is not None:
                raise InputError(f"engine.{key} does not apply to a language model. Remove it, and see model.slots.")
        super().__init__(choice, engine, memory)
        check_slots(self.model.slots)

    def settings(self, cores: int) -> EngineSettings:
        """Count each slot as an instance. They share the cores."""
        return EngineSettings(instances=self.model.slots, threads=cores)
