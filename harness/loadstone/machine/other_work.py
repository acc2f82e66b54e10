"""Measures how much CPU other programs took on this machine during a trial."""

import ipaddress
import platform
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import psutil

from loadstone.sdk.units import figure
from loadstone.trial.result import Telemetry

# The kernel counts CPU time in steps of 10 ms, which a shorter window would magnify.
_SHORTEST_SECONDS = 0.5
_LEAST_CORES, _LEAST_SHARE = 0.5, 0.2


@dataclass(frozen=True)
class _Reading:
    time: float
    machine: float
    # CPU seconds, by process id.
    ours: dict[int, float]


class OtherWork:
    """Counts the CPU time of all but this process, any server under test here, and their descendants."""

    def __init__(self, urls: Iterable[str]) -> None:
        self._roots = [psutil.Process(), *_local_servers(urls)]

    def start(self) -> None:
        self._before = self._read()

    def warnings(self) -> list[str]:
        before, after = self._before, self._read()
        if (seconds := after.time - before.time) < _SHORTEST_SECONDS:
            return []
        ours = sum(used - before.ours.get(pid, 0) for pid, used in after.ours.items())
        return _warnings((after.machine - before.machine - ours) / seconds, psutil.cpu_count(), "this machine")

    def _read(self) -> _Reading:
        machine, ours = psutil.cpu_times(), {}
        for root in self._roots:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with suppress(psutil.Error):
                        # With the children that have ended, such as a model's short-lived helpers.
                        used = process.cpu_times()
                        ours[process.pid] = used.user + used.system + used.children_user + used.children_system
        # On a virtual machine, stolen time is other guests' work.
        busy = machine.user + machine.nice + machine.system + getattr(machine, "steal", 0)
        return _Reading(time.monotonic(), busy, ours)


def remote_warnings(telemetry: Sequence[Telemetry]) -> list[str]:
    """Warn of other work on the other machines that Loadstone nodes run on, by the nodes' own readings."""
    warnings = []
    for host in dict.fromkeys(reading.host for reading in telemetry if reading.host != platform.node()):
        nodes = [reading for reading in telemetry if reading.host == host]
        other = (nodes[0].machine_cpu_cores or 0) - sum(reading.cpu_cores or 0 for reading in nodes)
        warnings += _warnings(other, nodes[0].machine_cores, host)
    return warnings


def _warnings(cores: float, machine_cores: int | None, place: str) -> list[str]:
    if not machine_cores or cores < max(_LEAST_CORES, _LEAST_SHARE * machine_cores):
        return []
    return [
        f"Other work took {figure(cores)} of the {machine_cores} cores of {place} during the run, so the system may be "
        "faster than this. Run again when it is quiet."
    ]


def _local_servers(urls: Iterable[str]) -> list[psutil.Process]:
    ports = {parts.port for parts in map(urlsplit, urls) if _is_loopback(parts.hostname or "")}
    servers = []
    with suppress(psutil.Error):
        for socket in psutil.net_connections("tcp") if ports else ():
            if socket.pid and socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port in ports:
                servers.append(psutil.Process(socket.pid))
    return servers


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
