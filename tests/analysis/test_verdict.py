from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import loadstone
from loadstone.analysis.early_stopping import queries_needed, slow_allowed
from loadstone.analysis.verdict import Evidence, Expectations, judge
from loadstone.config.schema import Watchdog as Limits
from loadstone.rules.rounds import SEEDS
from loadstone.rules.scenarios import OFFLINE
from loadstone.supervisor.watchdog import Stop, Watchdog
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import accuracy_replies, read_detail_log
from loadstone.trial.records import Counters
from loadstone.trial.spec import Trial
from support.runs import codes, saved_records, synthetic


def test_the_query_floors_are_mlperfs():
    assert [queries_needed(*case) for case in [(90, 0), (90, 1), (99, 0), (99, 1)]] == [44, 64, 459, 662]


@given(st.sampled_from([50, 90, 95, 99, 99.9]), st.integers(0, 3000))
def test_early_stopping_agrees_with_scipy(percentile, slow):
    needed, miss = queries_needed(percentile, slow), 1 - percentile / 100
    assert binom.cdf(slow, needed, miss) < 0.01 <= binom.cdf(slow, needed - 1, miss)
    assert (slow_allowed(percentile, needed), slow_allowed(percentile, needed - 1)) == (slow, slow - 1)


@pytest.fixture
def real_trial():
    """The evidence of a valid run, for a test to spoil."""
    scenarios = {"Offline": {"min_duration": "0s", "min_queries": 100, "expected_qps": 10}}
    loadstone.run(synthetic(scenarios=scenarios), out="out")
    trial = Trial(OFFLINE, "performance", EngineSettings(), SEEDS["v6.1"], 50, 50, min_queries=100, qps=10)
    evidence = Evidence(trial, Expectations(), {}, log=read_detail_log(Path("out/Offline/performance")))
    assert judge(evidence, saved_records()).valid
    return evidence, saved_records()


def test_an_error_in_the_log_voids_a_run_that_loadgen_calls_valid(real_trial):
    evidence, records = real_trial
    evidence.log.errors.append("Attempted to complete a sample twice.")
    assert evidence.log.values["result_validity"] == "VALID"
    assert codes(judge(evidence, records)) == ["loadgen_error"]


def test_a_setting_that_loadgen_did_not_apply_voids_the_run(real_trial):
    evidence, records = real_trial
    evidence.trial = replace(evidence.trial, seeds=SEEDS["v6.0"], qps=11)
    assert codes(judge(evidence, records)) == ["settings_differ"] * 4


def test_failures_enter_neither_throughput_nor_percentiles(real_trial):
    evidence, records = real_trial
    records["status"][:60], records["done"][:60] = Status.MODEL_ERROR, 1
    result = judge(evidence, records)
    assert (result.valid, result.score, result.latency_source) == (False, None, "records")
    assert result.throughput == pytest.approx(40 / (records["done"].max() / 1e9))
    assert result.latency_ms["mean"] == pytest.approx(np.mean(records["done"][60:]) / 1e6)


def test_a_cut_accuracy_log_is_never_scored():
    Path("mlperf_log_accuracy.json").write_text('[\n{ "seq_id" : 0, "qsl_idx" : 3, "data" : "0A" },\n{ "seq_id" : 1')
    with pytest.raises(loadstone.RunError, match="cut short"):
        list(accuracy_replies(Path(), set()))


def first_stop(timeline, **options):
    watchdog = Watchdog(Limits(no_progress="10s", setup="100s"), 0, **options)
    for now, *counters in timeline:
        try:
            watchdog.check(Counters(*counters), now)
        except Stop as stop:
            return now, stop.reason and stop.reason.code
    return None


def test_the_watchdog():
    assert first_stop([(now, now // 50 + 1, now // 50, 0) for now in range(99)]) == (10, "no_progress")
    assert first_stop([(now, now + 1, 0, 0) for now in range(99)]) == (10, "no_progress"), "issuing is no progress"
    assert first_stop([(now, now // 50, now // 50, 0) for now in range(999)]) is None, "a low rate is no hang"
    assert first_stop([(now, 9999, now // 9, 0) for now in range(999)]) is None, "nor is a slow model"
    assert first_stop([(now, 0, 0, 0) for now in range(999)]) == (100, "no_progress")
    assert first_stop([(now, now, now, now > 4) for now in range(99)]) == (6, None)
    assert first_stop([(now, 9999, now, 0) for now in range(99)], max_duration=30) == (31, "max_duration")
