"""Whole runs on real LoadGen."""

import re
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest

import loadstone
from support.runs import SCENARIOS, codes, loadgen_log, plugin, read_json, saved_records, saved_result, synthetic

SHORT = {"min_duration": "300ms"}
ALL_FOUR = {
    "Offline": SHORT,
    "SingleStream": SHORT,
    "MultiStream": {**SHORT, "percentile": 90, "samples_per_query": 3},
    "Server": {**SHORT, "percentile": 90, "latency_bound": "2s"},
}


def only(config, **options):
    (result,) = loadstone.run(config, out="out", overwrite=True, **options).results
    return result


def test_every_scenario_is_valid_first_time_with_loadgens_own_figures():
    summary = loadstone.run(synthetic("2ms", scenarios=ALL_FOUR), out="out")
    assert summary.valid
    assert read_json("out/summary.json") == {
        "date": ANY,
        "commit": None,
        "uncommitted_changes": None,
        "label": None,
        "format_version": 1,
        "command": "run",
        "conclusion": None,
        "valid": True,
        "results": [f"{name}/performance/result.json" for name in SCENARIOS],
    }
    assert read_json("out/system.json")["packages"]["mlcommons-loadgen"]
    scores = [
        ("result_samples_per_second", 1, "result_99.00_percentile_latency_ns"),
        ("early_stopping_latency_ss", 1e6, "result_99.00_percentile_latency_ns"),
        ("early_stopping_latency_ms", 1e6, "result_99.00_percentile_per_query_latency_ns"),
        ("result_completed_samples_per_sec", 1, "result_99.00_percentile_latency_ns"),
    ]
    for name, (key, scale, p99) in zip(SCENARIOS, scores, strict=True):
        result, log, records = saved_result(name), loadgen_log(name), saved_records(name)
        assert log["result_validity"] == "VALID"
        assert (result["score"]["value"], result["latency_ms"]["p99"]) == (log[key] / scale, log[p99] / 1e6)
        assert result["counts"] == {"issued": len(records["index"]), "ok": len(records["index"]), "failed": 0}
        assert len(set(records["query"])) == log["result_query_count"]
        assert (records["compute"] >= 2e6).all()
        assert (records["done"] - records["issued"] >= records["queue"] + records["compute"]).all()
        assert set(records["node"]) == set(records["scheduled"]) == {-1}
        assert result["settings"]["engine"]["instances"] == 1


def test_a_users_own_plugins_are_scored_in_every_scenario_through_chunks_and_splits():
    config = {
        "dataset": plugin("Numbers"),
        "model": plugin("Doubler"),
        "bind": {"outputs": {"y": "twice"}},
        "engine": {"max_batch": 2, "instances": 2},
        "scenarios": SCENARIOS,
        "mode": "accuracy",
    }
    summary = loadstone.run(config, out="out")
    assert summary.valid
    assert [result.accuracy for result in summary.results] == [{"right": 100, "coverage": 100}] * 4
    records = saved_records(mode="accuracy")
    assert (records["items"] == 1 + records["index"] % 3).all()
    assert loadgen_log(mode="accuracy")["sut_name"] == "a _quoted_ _ name"


def test_a_missed_floor_fails_the_verdict():
    config = synthetic(dataset=plugin("Numbers"), bind={"outputs": {"y": "number"}}, accuracy={"right": 50})
    (reason,) = only(config, mode="accuracy").reasons
    assert (reason.code, reason.message) == ("accuracy_floor", "right is 4, under the floor of 50.")
    with pytest.raises(loadstone.InputError, match="Did you mean 'right'"):
        only(config | {"accuracy": {"rihgt": 50}})


@pytest.mark.parametrize(
    ("scenario", "settings", "code"),
    [
        ("Offline", {"min_duration": "500ms", "expected_qps": 10}, "too_short"),
        ("SingleStream", {"min_duration": "500ms", "expected_latency": "1s"}, "too_short"),
        ("SingleStream", {"min_duration": "0s", "min_queries": 21}, "too_few_queries"),
        ("Server", {"min_duration": "0s", "min_queries": 9, "qps": 99, "percentile": 90}, "too_few_queries"),
        ("Server", {"min_duration": "1s", "qps": 900, "percentile": 90, "latency_bound": "500ms"}, "latency_bound"),
    ],
)
def test_the_fix_for_a_failed_condition_works(scenario, settings, code):
    config = synthetic("5ms", scenarios={scenario: settings})
    (reason,) = only(config).reasons
    assert reason.code == code
    key, value = re.search(r"(scenarios\.\S+): (\d[\w.]*\w|\d)", reason.fix).groups()
    assert only(config, overrides={key: value}).valid


def test_a_growing_backlog_is_invalid_even_within_a_loose_bound():
    scenarios = {"Server": {"min_duration": "1s", "qps": 400, "percentile": 90, "latency_bound": "1min"}}
    assert codes(only(synthetic("5ms", scenarios=scenarios))) == ["overloaded"]
    assert loadgen_log("Server")["result_validity"] == "VALID"


@pytest.mark.full
@pytest.mark.alone
def test_auto_halves_the_rate_until_a_probe_passes():
    # At half capacity one query in six waits over a service time, far more than p90 allows.
    scenarios = {"Server": {"min_duration": "3s", "percentile": 90, "latency_bound": "20ms"}}
    result = only(synthetic("10ms", scenarios=scenarios))
    trials = [read_json(path) for path in sorted(Path("out/trials").glob("*/result.json"))]
    rates = [trial["settings"]["qps"] for trial in trials if trial["purpose"] == "probe"]
    assert len(rates) > 1
    assert rates == pytest.approx(
        [result.settings["calibrated_rate"] / 2 ** (n + 1) for n in range(len(rates))], rel=0.2
    )
    assert result.settings["qps"] == rates[-1]


def test_a_bound_under_the_service_time_is_called_hopeless():
    result = only(synthetic("20ms", scenarios={"Server": {"min_duration": "1s", "latency_bound": "10ms"}}))
    assert (codes(result), result.score) == (["no_rate_passes"], None)
    assert "scenarios.Server.latency_bound" in result.reasons[0].fix


def test_a_model_that_outruns_its_calibration_is_run_again_for_longer():
    model = plugin("SpeedsUp", when="out/Offline")
    result = only(synthetic(model=model, scenarios={"Offline": {"min_duration": "1s"}}))
    assert result.valid and result.duration_s >= 1
    assert ["too_short"] in [codes(read_json(path)) for path in Path("out/trials").glob("*/result.json")]


@pytest.mark.parametrize(
    ("scenario", "settings", "expected"),
    [
        ("Server", {"min_duration": "100h", "qps": 1e6}, "of memory.*Set scenarios.Server"),
        ("SingleStream", {"min_duration": "1h", "expected_latency": "1us"}, "of memory"),
        ("Offline", {"min_duration": "0s", "min_queries": 10**5, "max_duration": "5s"}, "would take about"),
    ],
)
def test_a_run_that_cannot_fit_is_refused(scenario, settings, expected):
    with pytest.raises(loadstone.InputError, match=expected):
        only(synthetic(scenarios={scenario: settings}))


def test_a_result_says_when_it_measured_the_harness():
    result = only(synthetic("0ms", scenarios={"SingleStream": {"min_duration": "100ms"}}))
    assert any("in the harness" in warning for warning in result.warnings)


def test_results_are_never_overwritten_unasked_and_the_saved_config_repeats_them():
    first = only(synthetic())
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(loadstone.InputError, match="--overwrite"):
        loadstone.run(synthetic(), out="out")
    with pytest.raises(loadstone.InputError, match="no such metric"):
        only(synthetic(accuracy={"f1": 1}))
    assert saved_result() == first.model_dump()

    again = only("out/config.yaml")
    assert (again.fingerprints["model"], again.settings["min_duration_s"]) == (first.fingerprints["model"], 0.2)
    assert Path("out/notes.txt").read_text() == "mine"
    with pytest.raises(loadstone.InputError, match="not Loadstone results"):
        loadstone.run(synthetic(), out=".", overwrite=True)


@pytest.mark.full
@pytest.mark.alone
def test_server_at_half_capacity_waits_as_md1_predicts():
    scenarios = {"Server": {"min_duration": "60s", "qps": 100, "latency_bound": "1s"}}
    assert only(synthetic("5ms", engine={"instances": 1}, scenarios=scenarios)).valid
    records = saved_records("Server")
    # Pollaczek-Khinchine, which is M/D/1 for a constant service time and allows for this machine's hiccups.
    service, rate = records["compute"] / 1e9, len(records["compute"]) / (records["issued"].max() / 1e9)
    predicted = rate * np.mean(service**2) / (2 * (1 - rate * service.mean()))
    assert records["queue"].mean() / 1e9 == pytest.approx(predicted, rel=0.25)


def test_calibration_fills_the_batch():
    result = only(synthetic("200ms", engine={"max_batch": 256}))
    assert result.valid and result.settings["calibrated_rate"] > 256 / 0.2 / 3


def test_a_plan_refused_after_calibration_leaves_earlier_results_as_they_were():
    only(synthetic())
    before = {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}
    with pytest.raises(loadstone.InputError, match="max_duration"):
        only(synthetic(scenarios={"SingleStream": {"min_duration": "1s", "max_duration": "1s"}}))
    assert {path: path.is_file() and path.read_bytes() for path in Path("out").rglob("*")} == before
