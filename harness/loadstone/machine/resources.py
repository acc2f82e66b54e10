"""Finds the cores, memory and sockets that this process may really use, within any container's limits."""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import psutil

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


def available_memory() -> int:
    available = int(psutil.virtual_memory().available)
    for controller, limit_file, key in [("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")]:
        for group in _groups(controller):
            limit, stat = _words(group / limit_file), _words(group / "memory.stat")
            if limit and limit[0].isdigit() and key in stat:
                available = min(available, int(limit[0]) - int(stat[stat.index(key) + 1]))
    return available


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
