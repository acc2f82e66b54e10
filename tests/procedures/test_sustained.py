"""A rate that is quoted can be sustained."""

from pathlib import Path

import pytest

import loadstone
from support.runs import cli, codes, read_json, synthetic, write_config

ONE = {"instances": 1, "max_batch": 1}


def loose(seconds="500ms", **keys):
    return {"Server": {"min_duration": seconds, "latency_bound": "5s", "percentile": 90, **keys}}


@pytest.mark.parametrize("cap", [None, 230])
def test_a_loose_bound_gives_no_peak_above_the_capacity(cap):
    summary = loadstone.search(synthetic("5ms", engine=ONE, scenarios=loose()), max_qps=cap, max_trials=7)
    low, high = summary.peak_interval_qps
    assert low == summary.peak_qps <= 200 and (high is None or high > low)
    assert "max_qps set the limit" not in summary.conclusion


def test_a_run_that_falls_behind_is_invalid_though_loadgen_passes_it():
    (result,) = loadstone.run(synthetic("5ms", engine=ONE, scenarios=loose("1s", qps=230)), out="out").results
    assert codes(result) == ["overloaded"]
    assert "Result is : VALID" in Path("out/Server/performance/mlperf_log_summary.txt").read_text()


def test_goodput_is_not_a_rate_that_the_answers_fell_behind():
    summary = loadstone.sweep(synthetic("10ms", engine=ONE), qps=[50, 114], duration="2s", goodput_p99="5s")
    assert (summary.goodput_qps, [codes(point) for point in summary.results]) == (50, [["overloaded"], []])


@pytest.mark.full
@pytest.mark.alone
def test_a_point_that_is_too_short_to_vouch_for_its_bound_is_no_goodput():
    summary = loadstone.sweep(synthetic("100ms", engine=ONE), qps=9, requests=8, goodput_p99="420ms")
    (point,) = summary.results
    assert (summary.goodput_qps, codes(point)) == (None, ["too_short"]) and point.latency_ms["p99"] < 420


@pytest.mark.parametrize(("instances", "requests"), [(1, 1), (1, 3), (8, 8)])
def test_a_point_that_ends_before_the_system_has_filled_is_no_goodput(instances, requests):
    config = synthetic("200ms", engine={"instances": instances, "max_batch": 1})
    summary = loadstone.sweep(config, qps=50, requests=requests, arrivals="uniform", goodput_p99="5s")
    assert (summary.goodput_qps, codes(summary.results[0])) == (None, ["too_short"])
    assert "might not have shown" in " ".join(summary.results[0].warnings)


def test_a_search_runs_on_until_a_wide_system_has_filled():
    config = synthetic("150ms", engine={"instances": 32, "max_batch": 1}, scenarios=loose("0s", percentile=50))
    assert (loadstone.search(config, max_qps=320, max_trials=4).peak_qps or 0) <= 32 / 0.15


def test_a_plain_sweep_past_the_knee_marks_the_point_and_exits_with_0():
    config = write_config(synthetic("10ms", engine=ONE))
    done = cli("sweep", config, "--qps=[20,150]", "--requests=40", "--arrivals=uniform", "--out=out")
    results = [read_json(Path("out", path)) for path in read_json("out/summary.json")["results"]]
    assert (done.returncode, [codes(result) for result in results]) == (0, [[], ["overloaded"]])


def test_offline_fills_every_instance_however_short_the_run():
    config = synthetic("400ms", engine={"instances": 4, "max_batch": 1})
    (result,) = loadstone.run(config, duration="100ms").results
    assert (result.counts.ok, result.limit.by) == (16, "model") and result.score.value <= 10


@pytest.mark.full
@pytest.mark.alone
def test_a_short_offline_run_reads_near_the_capacity():
    config = synthetic("400ms", engine={"instances": 4, "max_batch": 1})
    assert loadstone.run(config, duration="100ms").results[0].score.value > 8


def test_too_few_offline_samples_are_flagged_and_the_harness_is_not_blamed():
    scenarios = {"Offline": {"min_duration": "0s", "min_queries": 1}}
    (result,) = loadstone.run(synthetic("100ms", engine={"instances": 4, "max_batch": 1}, scenarios=scenarios)).results
    assert result.limit.by == "unknown" and "it takes 16 to fill every instance" in " ".join(result.warnings)


def test_a_fix_names_the_user_conf_line_that_would_undo_it():
    Path("user.conf").write_text("# Rates\n*.Server.target_qps = 400\n")
    config = synthetic("5ms", engine=ONE, scenarios=loose(qps=50, latency_bound="20ms"))
    (result,) = loadstone.run(config, user_conf="user.conf").results
    assert "user.conf:2" in result.reasons[0].fix and "scenarios.Server.qps" not in result.reasons[0].fix
