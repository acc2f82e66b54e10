"""Starts a node in a child process, and waits for its URL."""

import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe

from loadstone.config.network import Secret
from loadstone.config.schema import Config
from loadstone.node.launch import Launch
from loadstone.sdk.errors import LoadstoneError, RunError
from loadstone.sdk.units import rough_duration
from loadstone.toolkit.processes import Child


def node_config(config: Config, name: str, host: str, token: Secret | None) -> Config:
    """Make the config of a node that we start, which listens on a free port without TLS."""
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
    def __init__(self, launch: Launch, environment: Mapping[str, str]) -> None:
        self._name = launch.config.serve.name
        self._setup_limit = launch.config.watchdog.setup
        self._began = time.monotonic()
        self._connection, theirs = Pipe()
        with theirs:
            self.child = Child("loadstone.node", [theirs.fileno()], environment)
        self._connection.send(launch)

    def url(self) -> str:
        """Wait until the node is ready, and return its URL."""
        connection = self._connection
        with suppress(EOFError, ConnectionError):
            while connection.poll(0.2) or not self.child.ending():
                if connection.poll():
                    message = connection.recv()
                    if isinstance(message, LoadstoneError):
                        raise type(message)(f"node {self._name}: {message}")
                    return str(message)
                if time.monotonic() > self._began + self._setup_limit:
                    waited = rough_duration(self._setup_limit)
                    raise RunError(f"node {self._name} was not ready after {waited}. Raise watchdog.setup.")
        raise RunError(
            f"node {self._name} {self.child.await_ending()} while loading the model. Mend that fault, then run again."
        )

    def close(self) -> None:
        self.child.kill()
        self._connection.close()
