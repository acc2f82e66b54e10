"""`nodes.local`: loopback nodes that last as long as a command."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from loadstone.config.schema import Config
from loadstone.config.units import rough_duration
from loadstone.errors import LoadstoneError, RunError
from loadstone.machine import available_memory, core_count, core_groups
from loadstone.processes import Child
from loadstone.results.system import describe_gpus
from loadstone.supervisor.progress import Progress


@contextmanager
def local_nodes(config: Config, progress: Progress) -> Iterator[Config]:
    """Gives the config with the started nodes' URLs, or unchanged if it asks for none."""
    count = config.nodes.local
    if not count:
        yield config
        return
    progress.note(f"Starting {count} local node{'s' * (count > 1)}.")
    groups, gpus = core_groups(count), _gpus(config)
    share = max(1, core_count() // count), available_memory() // count
    with ExitStack() as stack:
        started = []
        for number in range(count):
            ours, theirs = Pipe()
            stack.enter_context(ours)
            with theirs:
                environment = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
                child = Child("loadstone.node", [theirs.fileno()], environment)
            stack.callback(child.kill)
            name = f"local-{number + 1}"
            ours.send((_node_config(config, name), *share, groups and groups[number]))
            started.append((name, child, ours))
        deadline = time.monotonic() + config.watchdog.setup
        urls = [
            _await_url(name, child, connection, config.watchdog.setup, deadline) for name, child, connection in started
        ]
        yield config.model_copy(update={"nodes": config.nodes.model_copy(update={"urls": urls})})


def _node_config(config: Config, name: str) -> Config:
    own = {"host": "127.0.0.1", "port": 0, "name": name, "tls": None, "token": config.nodes.token}
    serve = config.serve.model_copy(update={**own, "model": config.nodes.model or config.serve.model})
    return config.model_copy(update={"serve": serve})


def _gpus(config: Config) -> list[str]:
    """The GPUs to deal out, one to a node. None if the model asks for a particular one."""
    if config.model is None or ":" in str(config.model.written.get("device")):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    return [gpu["uuid"] for gpu in describe_gpus()]


def _await_url(name: str, child: Child, connection: "Connection[Any, Any]", limit: float, deadline: float) -> str:
    with suppress(EOFError, ConnectionError):
        while connection.poll(0.2) or not child.ending():
            if connection.poll():
                answer = connection.recv()
                if isinstance(answer, LoadstoneError):
                    raise type(answer)(f"node {name}: {answer}")
                return str(answer)
            if time.monotonic() > deadline:
                raise RunError(f"node {name} was not ready after {rough_duration(limit)}. Raise watchdog.setup.")
    raise RunError(f"node {name} {child.await_ending()} while loading the model. Mend that fault, then run again.")
