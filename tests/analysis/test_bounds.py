"""A row in the table of bounded figures is all that measuring, judging and saving need of a new one."""

from types import SimpleNamespace

import numpy as np
import pytest

from loadstone.analysis.bounds import bound_settings, misses_unloaded, shares_of_limit
from loadstone.analysis.conditions import Remedies, performance_reasons, point_reasons
from loadstone.config.bounds import BOUNDED_FIGURES, BoundedFigure
from loadstone.rules.rounds import LATEST_ROUND, SEEDS
from loadstone.rules.scenarios import SERVER, SWEEP
from loadstone.sdk.bound import Bound
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.loadgen_settings import loadgen_settings
from loadstone.trial.records import ROW
from loadstone.trial.spec import Trial

BOUNDS = (Bound("latency", 99, 0.1), Bound("compute", 99, 0.02))


@pytest.fixture(autouse=True)
def _second_figure(monkeypatch):
    row = BoundedFigure(lambda columns, due: columns["compute"], includes_waiting=False)
    monkeypatch.setitem(BOUNDED_FIGURES, "compute", row)


def records(queue_ms, compute_ms):
    columns = {name: np.full(len(queue_ms), UNKNOWN) for name in (*ROW.names, "scheduled")}
    issued, queue, compute = np.arange(len(queue_ms)) * 10**9, np.array(queue_ms) * 10**6, np.array(compute_ms) * 10**6
    columns["status"][:] = Status.OK
    return columns | {"issued": issued, "queue": queue, "compute": compute, "done": issued + queue + compute}


def trial(scenario):
    return Trial(
        scenario, "performance", EngineSettings(), SEEDS[LATEST_ROUND], 1, 1, qps=1, bounds=BOUNDS, percentile=99
    )


def test_a_sample_counts_by_the_bound_that_it_comes_closest_to():
    assert shares_of_limit(BOUNDS, records([0, 140], [10, 10]), lag=0.01) == pytest.approx([0.5, 1.6])


def test_only_a_miss_that_is_not_queueing_is_hopeless():
    assert not misses_unloaded(BOUNDS, records([500, 500], [10, 10]))
    assert misses_unloaded(BOUNDS, records([0, 0], [30, 30]))


def test_the_verdict_names_the_bound_that_broke():
    (reason,) = point_reasons(trial(SWEEP), records([0, 0], [30, 30]))
    assert (reason.code, reason.message) == ("compute_bound", "p99 compute was 30 ms, not under 20 ms.")


def test_loadgen_gets_the_limit_that_it_knows_and_the_result_gets_each():
    assert loadgen_settings(trial(SERVER))["server_target_latency_ns"] == 100_000_000
    assert bound_settings(BOUNDS) == {"latency_bound_ms": 100, "compute_bound_ms": 20}


@pytest.mark.parametrize(("slow", "codes"), [(0, []), (5, ["too_few_queries"]), (20, ["compute_bound"])])
def test_a_bound_that_loadgen_does_not_know_fails_a_run_that_loadgen_passes(slow, codes):
    passed = {"result_validity": "VALID", "result_perf_constraints_met": True, "early_stopping_met": True}
    log = SimpleNamespace(values=passed | {"result_query_count": 1000, "result_overlatency_query_count": 0})
    ran = records([0] * 1000, [30] * slow + [10] * (1000 - slow))
    reasons = performance_reasons(trial(SERVER), log, ran, None, Remedies(SERVER, {}))
    assert [reason.code for reason in reasons] == codes
