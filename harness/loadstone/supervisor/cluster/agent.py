"""Runs on a cluster's host as a Ray actor, and holds one node or worker there."""

import os
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from loadstone.node.launch import Launch
from loadstone.supervisor.node_process import NodeProcess
from loadstone.supervisor.worker_process import WorkerProcess
from loadstone.toolkit.cache import cache_root, fingerprint


class Agent:
    """Keeps its node or worker in a child process, which dies with it and shares no GIL with Ray."""

    def identify(self) -> tuple[str, str]:
        """Return this host's address, and its version of Loadstone."""
        import ray

        return ray.util.get_node_ip_address(), version("loadstone")

    def clock(self) -> int:
        return time.perf_counter_ns()

    def missing_files(self, folder: str, digests: dict[str, str]) -> list[str]:
        """List the files that are absent from the folder, or have other content."""
        return [
            name
            for name, digest in digests.items()
            if not (file := Path(folder, name)).is_file() or fingerprint(file) != digest
        ]

    def shipping_folder(self, key: str) -> str:
        return str(cache_root() / "shipped" / key)

    def write(self, file: str, offset: int, chunk: bytes, *, last: bool) -> None:
        draft = Path(f"{file}.{os.getpid()}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("ab" if offset else "wb") as stream:
            stream.write(chunk)
        if last:
            draft.replace(file)

    def start_node(self, launch: Launch, environment: dict[str, str]) -> str:
        self._node = NodeProcess(launch, environment)
        return self._node.url()

    def node_ending(self) -> str | None:
        return self._node.child.ending()

    def start_worker(self, environment: dict[str, str]) -> None:
        self._worker = WorkerProcess(environment)

    def call_worker(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)
