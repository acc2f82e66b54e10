"""Sets a worker up to run the model itself."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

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
        super().__init__(config)
        self._host = host = Host(config.model, config.engine)
        with _held_warnings() as warnings:
            self._open_for_model()
            if host.makes_guesses:
                guessed = host.description.signature
                host.try_out(list(self.library.samples.values()))
                if host.description.signature != guessed:
                    # The samples' shapes, and all that was said of them, rested on the wrong guess.
                    warnings.clear()
                    self.library.samples.clear()
                    self._open_for_model()
        self.announce([*host.description.caveats, *warnings])
        self.workload = self.describe_workload(host.description.name, host.resources, gpus=host.gpus)
        if host.padding:
            self.workload = replace(self.workload, shapes=1)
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

    def _open_for_model(self) -> None:
        description = self._host.description
        self.open_data(description, description.signature, self._host.model.check)
        if READY_MADE in self.library.fetch(0):
            raise InputError("ready-made requests need a server to send them to. Add --node URL.")
        if self._host.padding:
            self.library.finish_with(self._host.padding.with_mask)


@contextmanager
def _held_warnings() -> Iterator[list[str]]:
    """Collect warnings in place of passing them on."""
    warnings: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return record.levelno < logging.WARNING

    logger = logging.getLogger("loadstone")
    logger.addFilter(passes)
    try:
        yield warnings
    finally:
        logger.removeFilter(passes)
