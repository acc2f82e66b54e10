"""Runs the command line as a user would, and reads what it leaves."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

ROOT = Path(__file__).parents[2]
# A result folder that the first release wrote.
FORMAT_1 = ROOT / "tests/format-1"
PLUGINS = Path(__file__).with_name("plugins.py")
LOADSTONE = str(Path(sys.executable).with_name("loadstone"))
DISTILBERT = "distilbert/distilbert-base-uncased-distilled-squad"
SCENARIOS = ["Offline", "SingleStream", "MultiStream", "Server"]
needs_gpu = pytest.mark.gpu


def synthetic(latency="1ms", **sections):
    return {
        "dataset": {"kind": "synthetic", "count": 50},
        "model": {"kind": "synthetic", "latency": latency},
        "scenarios": {"Offline": {"min_duration": "200ms"}},
        **sections,
    }


def plugin(name, **options):
    return {"kind": f"{PLUGINS}:{name}", **options}


def write_config(config, name="config.yaml"):
    Path(name).write_text(yaml.safe_dump(config))
    return name


def cli(*arguments, **options):
    done = subprocess.run([LOADSTONE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def started(*arguments, **options):
    """The command in the background, in its own process group as under a shell."""
    command = [LOADSTONE, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, process_group=0, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def descendants(process):
    found = psutil.Process(process.pid).children(recursive=True)
    assert found
    return found


def assert_all_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, processes)), 10)


def read_json(path):
    return json.loads(Path(path).read_text())


def saved_result(scenario="Offline", mode="performance", out="out"):
    return read_json(Path(out, scenario, mode, "result.json"))


def saved_records(scenario="Offline", mode="performance", out="out"):
    with np.load(Path(out, scenario, mode, "queries.npz")) as columns:
        return dict(columns)


def loadgen_log(scenario="Offline", mode="performance", out="out"):
    lines = Path(out, scenario, mode, "mlperf_log_detail.txt").read_text().splitlines()
    return {entry["key"]: entry["value"] for entry in (json.loads(line.split(" ", 1)[1]) for line in lines)}


def codes(result):
    return [reason["code"] for reason in result["reasons"]] if isinstance(result, dict) else codes(result.model_dump())
