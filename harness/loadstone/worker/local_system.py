"""Sets a worker up to run the model itself."""

from loadstone.config.schema import Config
from loadstone.engine.host import Host
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import READY_MADE
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.target import Target
from loadstone.worker.system import System


class LocalSystem(System):
    def __init__(self, config: Config) -> None:
        assert config.model is not None
        self._host = host = Host(config.model, config.engine.offload)
        super().__init__(config, host.description, host.description.signature, host.model.check)
        if READY_MADE in self.library.fetch(0):
            raise InputError("ready-made requests need a server to send them to. Add --node URL.")
        self.workload = self.describe_workload(host.description.name, host.resources, gpus=host.gpus)
        self._engine: tuple[EngineSettings, Target] | None = None

    def load_model(self) -> str:
        return self._host.load()

    def reference_host(self) -> Host:
        return self._host

    def target(self, settings: EngineSettings) -> Target:
        if self._engine and self._engine[0] != settings:
            self._engine[1].close()
            self._engine = None
        if self._engine is None:
            self._engine = settings, self._host.start(settings)
        return self._engine[1]
