"""Measures each job's time and memory at its usual size, and at ten times that."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from comparison import Setup, peak_memory, report
from endurance_jobs import Job

LOADSTONE = str(Path(sys.executable).with_name("loadstone"))


def run(setup: Setup, jobs: Sequence[Job]) -> list[bool]:
    return [met for job in jobs for met in _growth(setup, job)]


def _growth(setup: Setup, job: Job) -> list[bool]:
    seconds, memory = [], []
    for count in (job.usual, 10 * job.usual):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "c.yaml").write_text(yaml.safe_dump(job.prepare(count, Path(scratch), setup)))
            began = time.monotonic()
            with peak_memory() as peak:
                done = subprocess.run([LOADSTONE, job.command, "c.yaml"], cwd=scratch, capture_output=True, text=True)
            seconds.append(time.monotonic() - began)
        if done.returncode:
            raise SystemExit(f"{job.title} failed: {done.stdout}{done.stderr}")
        memory.append(peak[0] / 1e6)
    print(f"{job.title}: {(memory[1] - memory[0]) * 1e6 / (9 * job.usual):,.0f} bytes for each further sample")
    return [
        report(f"{job.title}, ten times the size", unit, [large], [small], most=10)
        for unit, (small, large) in (("s", seconds), ("MB", memory))
    ]
