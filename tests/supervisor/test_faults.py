"""Each fault ends the run promptly, with the right exit code, the cause, an invalid result and no process left."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.runs import (
    LOADSTONE,
    SCENARIOS,
    assert_all_gone,
    cli,
    codes,
    descendants,
    loadgen_log,
    plugin,
    read_json,
    saved_records,
    saved_result,
    started,
    synthetic,
    wait_until,
    write_config,
)

# Far shorter than the runs below would take if they were left to finish.
PROMPTLY = 20


def long_run(scenario, fault):
    """A run of many minutes, whose model misbehaves from the moment that the scenario itself starts."""
    settings = {"min_duration": "0s", "min_queries": 200_000} | ({"qps": 200} if scenario == "Server" else {})
    model = plugin("Faulty", fault=fault, armed_by=f"out/{scenario}", helper=True)
    config = synthetic(model=model, scenarios={scenario: settings}, watchdog={"no_progress": "2s"})
    return started("run", write_config(config), "--out", "out")


def assert_invalid(scenario, status, code):
    result = saved_result(scenario)
    assert (result["valid"], result["status"], result["score"], codes(result)[0]) == (False, status, None, code)
    assert read_json("out/summary.json")["valid"] is False
    return result


@pytest.mark.parametrize(
    ("fault", "scenario", "exit_code", "status", "code", "cause"),
    [
        ("raise", "Server", 1, "interrupted", "failed_samples", "ValueError: tensor on fire (at plugins.py:"),
        ("short", "Offline", 1, "interrupted", "failed_samples", "needs one row for each item"),
        ("hang", "SingleStream", 3, "interrupted", "no_progress", "No sample ended for 2 s"),
        ("hold_gil", "Server", 3, "interrupted", "no_progress", "watchdog.no_progress"),
        ("exit", "MultiStream", 3, "crashed", "crashed", "exited with code 7"),
        ("segfault", "Offline", 3, "crashed", "crashed", "SIGSEGV"),
    ],
)
def test_a_model_that_misbehaves_mid_run(fault, scenario, exit_code, status, code, cause):
    with long_run(scenario, fault) as process:
        wait_until(Path("loaded").exists)
        family = descendants(process)
        output = "".join(process.communicate(timeout=PROMPTLY))
    assert (process.returncode, cause in output, "Traceback" in output) == (exit_code, True, False), output
    counts = assert_invalid(scenario, status, code)["counts"]
    assert counts["issued"] == counts["failed"] == len(saved_records(scenario)["status"]) > 0
    if exit_code == 3 and fault != "exit":
        assert "in predict" in Path("out", scenario, "performance/stacks.txt").read_text()
    assert_all_gone(family)


def test_a_model_that_never_works_times_nothing():
    done = cli("run", write_config(synthetic(model=plugin("Faulty", fault="raise"))), "--out", "out")
    assert done.returncode == 3
    assert "Nothing could be timed" in done.stderr and "tensor on fire" in done.stderr
    assert_invalid("Offline", "interrupted", "failed_samples")


def test_a_model_that_cannot_load():
    done = cli("run", write_config(synthetic(model=plugin("Faulty", fault="load"))))
    assert done.returncode == 3
    assert "could not be loaded: RuntimeError: the weights are corrupt" in done.stderr


@pytest.mark.parametrize(
    ("scenario", "number"), [*((scenario, signal.SIGINT) for scenario in SCENARIOS), ("Server", signal.SIGTERM)]
)
def test_ctrl_c_or_sigterm(scenario, number):
    with long_run(scenario, "none") as process:
        wait_until(Path("misbehaving").exists)
        family = descendants(process)
        os.killpg(process.pid, number)
        assert "Traceback" not in "".join(process.communicate(timeout=PROMPTLY))
    assert process.returncode == 130
    counts = assert_invalid(scenario, "interrupted", "interrupted")["counts"]
    assert counts["issued"] == counts["ok"] + counts["failed"] > 0
    assert_all_gone(family)


@pytest.mark.parametrize("fault", ["none", "hold_gil"])
def test_the_supervisor_killed(fault):
    with long_run("Server", fault) as process:
        wait_until(Path("misbehaving").exists)
        family = descendants(process)
        process.kill()
    assert len(family) == 2
    assert_all_gone(family)
    assert_invalid("Server", "crashed", "unfinished")


def test_a_disk_that_fills_mid_run():
    if subprocess.run("unshare -rm mount -t tmpfs none .", shell=True, capture_output=True).returncode:
        pytest.skip("a small private disk needs Linux user namespaces")
    config = synthetic(
        dataset={"kind": "synthetic", "count": 2000, "inputs": {"x": {"shape": [4000]}}}, mode="accuracy"
    )
    script = f"""mkdir disk && mount -t tmpfs -o size=2m none disk
        {LOADSTONE} run {write_config(config)} --set model.latency=20ms --out disk/out; code=$?
        cp -r disk/out out; exit $code"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=PROMPTLY)
    assert (done.returncode, "is full" in done.stderr, "Traceback" in done.stderr) == (3, True, False), done.stderr
    result = saved_result(mode="accuracy")
    assert (result["valid"], codes(result), result["accuracy"]) == (False, ["disk_full"], None)
    assert read_json("out/summary.json")["results"] == ["Offline/accuracy/result.json"]


def test_a_stray_audit_config_changes_nothing():
    Path("audit.config").write_text("*.*.mode = 2\n*.*.performance_issue_same = 1\n")
    done = cli("run", write_config(synthetic(mode="accuracy")), "--out", "out")
    assert (done.returncode, "audit.config in the working folder was ignored" in done.stderr) == (0, True)
    assert loadgen_log(mode="accuracy")["effective_test_mode"] == "AccuracyOnly"
    assert saved_result(mode="accuracy")["accuracy"] == {"coverage": 100}
