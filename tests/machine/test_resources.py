"""Limits that a control group, or any of its ancestors, puts on this process."""

import subprocess
import sys
from pathlib import Path

import pytest

from loadstone.machine import resources

VERSION_2 = {
    "own": "0::/slice/job/step",
    "slice/cpu.max": "400000 100000",
    "slice/job/cpu.max": "300000 100000",
    "slice/job/step/cpu.max": "max 100000",
    "slice/memory.max": "5000",
    "slice/memory.stat": "file 9 anon 4000",
    "slice/job/step/memory.max": "3000",
    "slice/job/step/memory.stat": "anon 100",
    "other/cpu.max": "100000 100000",
}
VERSION_1 = {
    "own": "5:memory:/job\n4:cpu,cpuacct:/job/step\n1:name=systemd:/other",
    "cpu/job/cpu.cfs_quota_us": "150000",
    "cpu/job/cpu.cfs_period_us": "50000",
    "cpu/job/step/cpu.cfs_quota_us": "-1",
    "cpu/job/step/cpu.cfs_period_us": "50000",
    "memory/job/memory.limit_in_bytes": "1200",
    "memory/job/memory.stat": "total_rss 200",
}
# The container sees its own group as the root, under the host's name for it.
CONTAINER = {"own": "0::/docker/abc", "cpu.max": "300000 100000", "memory.max": "1001", "memory.stat": "anon 1"}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1, CONTAINER])
def test_the_tightest_limit_on_the_path_binds(files, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_CGROUP", Path())
    monkeypatch.setattr(resources, "_MEMBERSHIPS", Path("own"))
    monkeypatch.setattr(resources, "_allowed_cores", lambda: [frozenset([cpu]) for cpu in range(64)])
    assert (resources.core_count(), resources.available_memory()) == (3, 1000)


def test_a_cap_on_each_process_is_not_shared_among_them():
    program = "from loadstone.machine.resources import available_memory; print(available_memory(2))"
    capped = subprocess.check_output(["bash", "-c", 'ulimit -d 500000; "$0" -c "$1"', sys.executable, program])
    assert int(capped) == 500_000 * 1024
