"""Finds the cores, memory and sockets that this process may really use, within any container's limits."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import psutil

from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size

# The numbers of some logical CPUs, such as those of one physical core.
Cpus: TypeAlias = frozenset[int]

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
# Descriptors kept back for logs, data files and untimed calls.
_SPARE_FILES = 100


def core_count() -> int:
    """Count the physical cores within any quota. A second hardware thread adds little to matrix work."""
    count = len(_allowed_cores()) or psutil.cpu_count(logical=False) or 1
    return max(1, math.floor(min(count, _cpu_quota())))


def core_groups(groups: int) -> list[Cpus] | None:
    """Deal the cores into even groups, or return None where pinning is impossible or would crowd others."""
    cores = _allowed_cores()
    if len(cores) < groups or len(cores) != core_count():
        return None
    bounds = [len(cores) * group // groups for group in range(groups + 1)]
    return [frozenset().union(*cores[bounds[group] : bounds[group + 1]]) for group in range(groups)]


def available_memory(sharers: int = 1) -> int:
    """Give what each of this many processes may take."""
    available = int(psutil.virtual_memory().available)
    for controller, limit_file, key in [("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")]:
        for group in _groups(controller):
            limit, stat = _words(group / limit_file), _words(group / "memory.stat")
            if limit and limit[0].isdigit() and key in stat:
                available = min(available, int(limit[0]) - int(stat[stat.index(key) + 1]))
    # As `ulimit -d` and `ulimit -v` set them, for each process.
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return min([available // sharers, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])


@contextmanager
def reading(path: Path | None, *, whole: bool) -> Iterator[None]:
    """Blame the data if memory runs out. A file that is read `whole` is refused at once if it leaves too little."""
    if whole and path and path.is_file() and (size := path.stat().st_size) > (free := available_memory()) / 2:
        raise InputError(
            f"{path} has {byte_size(size)} and is read whole, but only {byte_size(free)} of memory is free, and a "
            "file may take half of that. Use a part of it."
        )
    try:
        yield
    except MemoryError:
        raise InputError(f"{path or 'the data set'} does not fit in memory. Use a part of it.") from None


def connection_limit() -> int:
    """Raise the soft limit on open files, and return how many sockets this process may then hold."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, but refuses a soft one over 10,240.
    for wanted in (hard if 0 < hard < 1 << 20 else 1 << 20, 10240):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            break
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, soft - _SPARE_FILES)


def _allowed_cores() -> list[Cpus]:
    if not hasattr(os, "sched_getaffinity"):
        return []
    by_core: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _words(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        by_core.setdefault(siblings[0] if siblings else str(cpu), set()).add(cpu)
    return [frozenset(cpus) for cpus in by_core.values()]


def _cpu_quota() -> float:
    limits = [_words(group / "cpu.max") for group in _groups("")]
    limits += [_words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us") for group in _groups("cpu")]
    quotas = [int(words[0]) / int(words[1]) for words in limits if len(words) == 2 and words[0].isdigit()]
    return min(quotas, default=math.inf)


def _groups(controller: str) -> list[Path]:
    """List the folders of this process's control group and its ancestors, whose limits all bind it.

    `controller` names a hierarchy of cgroups v1, and is empty for v2.
    """
    own = Path()
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
    return [_CGROUP / controller / group for group in [own, *own.parents]]


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
