"""The worker's set-up when the model runs in the worker itself."""

from loadstone.config.schema import Config
from loadstone.engine.engine import Engine
from loadstone.engine.sizing import EngineSettings
from loadstone.plugins.model import Model
from loadstone.target import Target
from loadstone.worker.bench import Bench


class LocalBench(Bench):
    def __init__(self, config: Config) -> None:
        assert config.model is not None
        self._choice = config.model
        self._model: Model = config.model.create()
        resources = self._model.resources()
        description = self._model.describe()
        self._signature = description.signature
        super().__init__(config, description, self._signature, self._model.check)
        self.workload = self.describe_workload(description.name, resources)
        self._engine: tuple[EngineSettings, Engine] | None = None

    def load_model(self) -> str:
        self._model.load()
        return self._model.fingerprint() or self._choice.fingerprint()

    def target(self, settings: EngineSettings) -> Target:
        if self._engine and self._engine[0] != settings:
            self._engine[1].close()
            self._engine = None
        if self._engine is None:
            self._engine = settings, Engine(self._model, self._signature, self.workload.resources, settings)
        return self._engine[1]
