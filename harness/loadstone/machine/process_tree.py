"""Reads what all the descendants of one process use: CPU, memory and ports."""

import ipaddress
import time
from contextlib import suppress

import psutil

from loadstone.machine.sampler import Usage

# Telling shared pages apart walks the page tables, so it is given only this share of the time.
_MEMORY_BUDGET = 0.02


class ProcessTree:
    """Leaves out the root itself, which only started the others."""

    def __init__(self, root: int) -> None:
        self._root = psutil.Process(root)
        self._shared_out: float | None = None
        self._next_walk = 0.0
        self.peak_memory_bytes: float | None = None

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self._root.children(recursive=True)
        return []

    def usage(self) -> Usage:
        if not (processes := self.processes()):
            return Usage(None, None)
        cpu_s = 0.0
        for process in (self._root, *processes):
            with suppress(psutil.Error):
                used = process.cpu_times()
                # The time of a process that has ended passes to its parent.
                cpu_s += used.children_user + used.children_system
                if process is not self._root:
                    cpu_s += used.user + used.system
        if memory_bytes := self._memory(processes):
            self.peak_memory_bytes = max(memory_bytes, self.peak_memory_bytes or 0)
        return Usage(cpu_s, memory_bytes or None)

    def listening(self) -> list[tuple[str, int]]:
        """List the address and port of each TCP socket that takes connections."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                found += [(each.laddr.ip, each.laddr.port) for each in sockets if each.status == psutil.CONN_LISTEN]
        return found

    def beyond_loopback(self, port: int) -> list[str]:
        """List where other machines could connect: to these processes, or to `port` whoever holds it for them."""
        places = set(self.listening())
        with suppress(psutil.Error):
            for each in psutil.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                    places.add((each.laddr.ip, port))
        return [
            f"[{host}]:{number}" if ":" in host else f"{host}:{number}"
            for host, number in sorted(places)
            # gRPC and Java listen on an IPv4 address in its IPv6 form.
            if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
        ]

    def _memory(self, processes: list[psutil.Process]) -> float | None:
        if len(processes) == 1 or not psutil.LINUX:
            return _total(processes, "rss")
        if time.monotonic() >= self._next_walk:
            began = time.thread_time()
            self._shared_out = _total(processes, "pss")
            self._next_walk = time.monotonic() + (time.thread_time() - began) / _MEMORY_BUDGET
        return self._shared_out


def _total(processes: list[psutil.Process], kind: str) -> float:
    """Add up memory. `pss` splits each shared page among the processes that have it, and `rss` does not."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if kind == "pss" else process.memory_info().rss
    return total
