"""The decisions behind a quoted rate or a window, on simulated systems and a fake clock."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import truth_llm_systems
from loadstone.analysis.backlog import TOLERATED_BLINDNESS, blindness, drain_of
from loadstone.analysis.early_stopping import slow_allowed
from loadstone.analysis.tails import Tail
from loadstone.dispatch.windows import LARGEST_WINDOW, TimeoutGuard, find_window
from loadstone.procedures.bracket import Search, Stage
from loadstone.procedures.peak import Attempt, Goal
from loadstone.trial.dispatch_settings import NodeSettings, Window, WindowOrigin
from truth_systems import SYSTEMS, Queue, System, simulate, simulated_peak, true_peak

QUERIES = 5000


def trial(system, qps, generator, queries=QUERIES):
    """When each query was due, and its latency."""
    due = np.cumsum(generator.standard_exponential(queries)) / qps
    return due, simulate(system, due, int(generator.integers(2**31)))


def search(system, seed, queries=QUERIES, spoiled=None, steady=(), **goal):
    """The trial numbered `spoiled` meets a pause of twice the bound. `steady` has the tails of further bounds."""
    generator, allowed = np.random.default_rng(seed), slow_allowed(system.percentile, queries)

    def run(qps, stage):
        due, latencies = trial(system, qps, generator, queries)
        if len(searcher.attempts) == spoiled:
            latencies += (2 * system.bound - np.abs(due - due[queries // 2])).clip(0)
        drain = drain_of(due, due + latencies, qps)
        behind = bool(drain and drain.rate < qps)
        passed = not behind and np.count_nonzero(latencies > system.bound) <= allowed
        tails = () if behind else (Tail.of(latencies, system.percentile), *steady)
        return Attempt(qps, bool(passed), stage is Stage.CONFIRMING, tails, drain)

    capacity = system.capacity * generator.normal(1, 0.02)
    usual = Goal(0.75 * capacity, 0.05, 16, system.bound, system.percentile, capacity=capacity)
    searcher = Search(replace(usual, **goal), run)
    return searcher.find(), searcher.attempts


def test_the_simulation_agrees_with_queueing_theory():
    # An M/M/1 queue's latency is exponential, at the spare capacity.
    assert true_peak(SYSTEMS["one exponential"]) == pytest.approx(500 - math.log(100) / 0.06)
    assert simulated_peak(SYSTEMS["one exponential"], 1_000_000) == pytest.approx(500 - math.log(100) / 0.06, rel=0.02)
    assert simulated_peak(SYSTEMS["eight exponential"], 100_000) == pytest.approx(
        true_peak(SYSTEMS["eight exponential"]), rel=0.03
    )


def test_over_hundreds_of_seeds_a_peak_is_neither_overclaimed_nor_far_off():
    ratios, covered = [], []
    for system in SYSTEMS.values():
        if system.plain and system.servers == 1:
            truth, peaks = true_peak(system), [search(system, seed)[0] for seed in range(50)]
            ratios += [peak.confirmed.qps / truth for peak in peaks]
            covered += [peak.confirmed.qps <= truth <= peak.high for peak in peaks]
    assert len(ratios) >= 300 and np.median(ratios) >= 0.95 and np.mean(covered) >= 0.9
    assert np.mean(np.array(ratios) > 1.02) <= 0.01


def test_a_second_bound_that_is_never_near_breaking_changes_no_search():
    system = SYSTEMS["one fixed"]
    steady = Tail.of(np.full(QUERIES, 0.7 * system.bound), system.percentile, queued=False)
    for seed in range(10):
        alone, beside = (search(system, seed, steady=others)[0] for others in ((), (steady,)))
        assert (beside.confirmed.qps, beside.high) == (alone.confirmed.qps, alone.high)


def test_a_peak_that_tpot_sets_is_neither_overclaimed_nor_far_off():
    system = truth_llm_systems.LLM_SYSTEMS["continuous batching"]
    truth, generator = truth_llm_systems.true_peak(system, 200_000), np.random.default_rng(0)

    def run(qps, stage):
        due = np.cumsum(generator.standard_exponential(QUERIES)) / qps
        phases = truth_llm_systems.simulate(system, due)
        tpot = phases.decode / (system.output_tokens - 1)
        drain = drain_of(due, due + phases.queue + phases.prefill + phases.decode, qps)
        behind = bool(drain and drain.rate < qps)
        passed = not behind and np.count_nonzero(tpot > system.tpot_bound) <= slow_allowed(99, QUERIES)
        tails = () if behind else (Tail.of(tpot, 99, queued=False),)
        return Attempt(qps, bool(passed), stage is Stage.CONFIRMING, tails, drain)

    goal = Goal(0.75 * system.capacity, 0.05, 16, system.tpot_bound, 99, capacity=system.capacity)
    ratios = [Search(goal, run).find().confirmed.qps / truth for _ in range(40)]
    assert np.median(ratios) >= 0.95 and max(ratios) <= 1.02


@pytest.mark.parametrize("queries", [50, 300, QUERIES])
@pytest.mark.parametrize("calibrated", [True, False])
def test_however_loose_the_bound_and_short_the_trials_the_peak_is_under_the_capacity(queries, calibrated):
    system = System("", service=0.1, bound=1e6, percentile=90)
    goal = {} if calibrated else {"start": 13, "max_qps": 13, "capacity": None}
    peaks = [search(system, seed, queries, **goal)[0] for seed in range(50)]
    assert max(peak.confirmed.qps for peak in peaks) <= 10.2


@given(st.integers(0, 1000), st.floats(1 / 20, 20), st.integers(0, 6))
def test_neither_a_far_start_nor_one_spoiled_trial_sets_the_answer(seed, factor, spoiled):
    system = SYSTEMS["one fixed"]
    peak, _ = search(system, seed, spoiled=spoiled, start=factor * true_peak(system), max_trials=24)
    assert 0.75 <= peak.confirmed.qps / true_peak(system) <= 1.02


@pytest.mark.parametrize("share", [0.2, 0.7, 1.5])
def test_a_wrong_calibration_does_not_set_the_answer(share):
    system = SYSTEMS["one fixed"]
    peaks = [search(system, seed, start=375 * share, capacity=500 * share)[0] for seed in range(10)]
    ratios = [peak.confirmed.qps / true_peak(system) for peak in peaks]
    assert np.median(ratios) > 0.88 and max(ratios) <= 1.02 and all(peak.high < math.inf for peak in peaks)


@given(st.integers(0, 1000), st.floats(25, 10_000), st.floats(50, 1500), st.integers(2, 12))
def test_the_caps_hold(seed, start, cap, trials):
    _, attempts = search(SYSTEMS["one fixed"], seed, 1000, start=start, max_qps=cap, max_trials=trials, capacity=None)
    assert len(attempts) <= trials and max(attempt.qps for attempt in attempts) <= cap * (1 + 1e-9)


@pytest.mark.parametrize("name", ["one fixed", "one exponential", "32 heavy-tailed", "batches of 16", "2 s, unlimited"])
def test_falling_behind_is_told_from_keeping_up(name):
    system = SYSTEMS[name]

    def behind(qps, seed):
        due, latencies = trial(system, qps, np.random.default_rng(seed))
        drain = drain_of(due, due + latencies, qps)
        return bool(drain and drain.rate < qps)

    capacity = min(system.capacity, 1000)
    assert not any(behind(0.85 * capacity, seed) for seed in range(30))
    assert {behind(1.1 * capacity, seed) for seed in range(30)} == {bool(system.servers)}


@pytest.mark.parametrize(
    ("name", "queries"),
    [
        ("one exponential", 300),
        ("one heavy-tailed", QUERIES),
        ("a 250 ms stall every 3 s", QUERIES),
        ("32 heavy-tailed", 200),
    ],
)
def test_a_slight_overload_is_seen_or_doubted(name, queries):
    qps, vouched = 1.05 * SYSTEMS[name].capacity, 0
    for seed in range(50):
        due, latencies = trial(SYSTEMS[name], qps, np.random.default_rng(seed), queries)
        drain = drain_of(due, due + latencies, qps)
        vouched += blindness(latencies, qps) <= TOLERATED_BLINDNESS and (not drain or drain.least >= qps)
    assert vouched <= 2


def node_of(round_trip, ceiling=LARGEST_WINDOW):
    most = Window(ceiling, WindowOrigin.MOST)
    return NodeSettings("n", "", most, most, width=1, round_trip=round_trip, payload=0, engine=None)


@given(
    st.sampled_from([0.001, 0.02, 0.3, 2, 10]),
    st.sampled_from([1, 2, 7, 100, 3000]),
    st.sampled_from(["fixed", "exponential"]),
    st.integers(0, 1000),
)
def test_the_window_fills_a_server_of_any_width_and_times_nothing_out(service, servers, law, seed):
    system, timeout = System("", service, 0, law, servers), max(30, 20 * service)

    def send_burst(count):
        queue = Queue(system, seed + count)
        return [queue.serve(0).end for _ in range(count)]

    window, _ = find_window(node_of(service), timeout, send_burst)
    assert window.origin is WindowOrigin.SATURATES and window.size >= servers
    assert max(send_burst(window.size)) < timeout


def test_the_window_stops_at_the_ceiling_or_at_the_first_failures():
    assert find_window(node_of(0.3, ceiling=28), 2, lambda count: [0.3] * count)[0].size == 28
    window, _ = find_window(node_of(0.3), 30, lambda count: [0.3] * count if count < 100 else None)
    assert window == Window(64, WindowOrigin.ERRORS)


def test_an_untried_window_shrinks_only_when_requests_grow_old():
    for oldest_age, expected in [(0.02, LARGEST_WINDOW), (5, 750)]:
        guard = TimeoutGuard(node_of(0.01), timeout=30)
        sizes = [guard.size(second, answered=100 * second, oldest_age=oldest_age) for second in range(10)]
        assert sizes[-1] == expected
