"""A node in a child process."""

import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe

from loadstone.config.network import Secret
from loadstone.config.schema import Config
from loadstone.machine.resources import Core
from loadstone.sdk.errors import LoadstoneError, RunError
from loadstone.sdk.units import rough_duration
from loadstone.toolkit.processes import Child


def node_config(config: Config, name: str, host: str, token: Secret | None) -> Config:
    own = {
        "host": host,
        "port": 0,
        "name": name,
        "tls": None,
        "token": token,
        "model": config.nodes.model or config.serve.model,
    }
    return config.model_copy(update={"serve": config.serve.model_copy(update=own)})


class NodeProcess:
    def __init__(
        self, config: Config, cores: int, memory: int | None, cpus: Core | None, environment: Mapping[str, str]
    ) -> None:
        self._name, self._limit, self._began = config.serve.name, config.watchdog.setup, time.monotonic()
        self._connection, theirs = Pipe()
        with theirs:
            self.child = Child("loadstone.node", [theirs.fileno()], environment)
        self._connection.send((config, cores, memory, cpus))

    def url(self) -> str:
        """Waits until it is ready."""
        connection = self._connection
        with suppress(EOFError, ConnectionError):
            while connection.poll(0.2) or not self.child.ending():
                if connection.poll():
                    answer = connection.recv()
                    if isinstance(answer, LoadstoneError):
                        raise type(answer)(f"node {self._name}: {answer}")
                    return str(answer)
                if time.monotonic() > self._began + self._limit:
                    raise RunError(
                        f"node {self._name} was not ready after {rough_duration(self._limit)}. Raise watchdog.setup."
                    )
        raise RunError(
            f"node {self._name} {self.child.await_ending()} while loading the model. Mend that fault, then run again."
        )

    def close(self) -> None:
        self.child.kill()
        self._connection.close()
