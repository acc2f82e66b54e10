import json
import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loadstone
from loadstone.procedures.climb import Climb
from support.nodes import GOOD, response, scripted
from support.runs import cli, codes, read_json, saved_result, synthetic, write_config


@given(st.integers(0, 9), st.integers(0, 3), st.integers(0, 12), st.sampled_from([0.3, 3]))
def test_one_noisy_step_does_not_end_the_climb(batch, instances, noisy, error):
    climb = Climb({"batch": 4, "instances": 0}, {"batch": range(10), "instances": range(4)})
    steps = climb.steps()
    point = next(steps)
    with pytest.raises(StopIteration):
        for number in range(500):
            score = 0.8 ** (abs(point["batch"] - batch) + abs(point["instances"] - instances))
            point = steps.send(score * (error if number == noisy else 1))
    assert climb.best == {"batch": batch, "instances": instances}


def server(bound="200ms", seconds="500ms", percentile=90):
    return {"Server": {"min_duration": seconds, "latency_bound": bound, "percentile": percentile}}


def test_a_search_confirms_its_answer_and_ends_with_it():
    done = cli(
        "search", write_config(synthetic("5ms", scenarios=server("60ms"))), "--precision=20%", "--out=out", "--json"
    )
    summary = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, summary) == (0, read_json("out/summary.json"))
    assert saved_result("Server")["valid"] and saved_result("Server")["settings"]["qps"] == summary["peak_qps"]
    assert summary["peak_qps"] < summary["lowest_failing_qps"]
    assert done.stderr.splitlines()[-1] == summary["conclusion"]
    assert "p90 latency within 60 ms" in summary["conclusion"] and "generated inputs" in summary["conclusion"]


def test_it_says_when_nothing_passes():
    summary = loadstone.search(synthetic("20ms", scenarios=server("5ms")))
    assert (summary.valid, summary.peak_qps, len(summary.path)) == (False, None, 2)
    assert summary.conclusion.startswith("No rate was confirmed")


def test_it_says_when_the_cap_set_the_limit():
    summary = loadstone.search(synthetic(scenarios=server("2s")), max_qps=100)
    assert (summary.peak_qps, summary.lowest_failing_qps) == (100, None)
    assert "search.max_qps set the limit" in summary.conclusion
    assert not loadstone.compare(summary.folder, summary.folder, max_regression=50).valid


def test_errors_fail_a_rate_and_the_search_goes_on():
    times = []

    def limited(request):
        times.append(now := time.monotonic())
        return response(b"slow down", 429) if sum(now - then < 0.25 for then in times[-99:]) > 60 else GOOD

    config = {"nodes": {"max_in_flight": 8}, "scenarios": server("2s", "600ms")}
    with scripted(limited) as mock:
        summary = loadstone.search(config, nodes=[mock.url], protocol="mlperf-json", max_qps=2000, precision=50)
    assert summary.results[0].errors.keys() == {"overloaded"} and summary.results[0].counts.issued < 1200
    assert summary.valid and summary.peak_qps < 240


@pytest.mark.full
def test_a_hopeless_trial_is_cut_short():
    first = loadstone.search(synthetic("5ms", scenarios=server("50ms", "5s")), qps=2000, max_trials=2).results[0]
    assert codes(first) == ["latency_bound"] and first.counts.issued < 2000


def simulated_peak(service, bound, percentile):
    """Bisects on a simulated single queue with Poisson arrivals."""
    gaps, low, high = np.random.default_rng(1).exponential(size=400_000), 0, 1 / service
    for _ in range(20):
        walk = np.cumsum(service - gaps / (rate := (low + high) / 2))
        passes = np.percentile(walk - np.minimum.accumulate(np.minimum(walk, 0)) + service, percentile) <= bound
        low, high = (rate, high) if passes else (low, rate)
    return low


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(("milliseconds", "bound", "factor"), [(4, 32, 1 / 20), (5, 60, 20)])
def test_the_peak_agrees_with_a_queue_simulation(milliseconds, bound, factor):
    # A sample also holds its instance for a late wake-up and the reply, which add 0.2 ms on some virtual machines.
    (offline,) = loadstone.run(synthetic(f"{milliseconds}ms"), duration="3s").results
    expected = simulated_peak(1 / offline.throughput, bound / 1000, 90)
    # The simulation is of a steady state, which takes some thousands of queries to show.
    length = f"{4500 / expected:.0f}s"
    config = synthetic(f"{milliseconds}ms", scenarios=server(f"{bound}ms", length), search={"probe_duration": length})
    summary = loadstone.search(config, qps=expected * factor, precision=3, max_trials=10)
    print(expected, summary.peak_qps, len(summary.path))
    assert math.isclose(summary.peak_qps, expected, rel_tol=0.1)


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("scenario", ["Offline", "Server"])
def test_tuning_finds_that_batches_pay_and_writes_a_config(scenario):
    choices = {"max_batch": [8], "max_wait": ["0s"]}
    config = synthetic("5ms", engine={"max_batch": 1}, tune=choices, scenarios=server())
    summary = loadstone.tune(config, scenario=scenario, budget="15s", out="out")
    assert summary.engine["max_batch"] == 8 and summary.best_qps > summary.start_qps
    (result,) = loadstone.run("out/tuned.yaml", duration="200ms").results
    assert (result.scenario, result.settings["engine"]["max_batch"]) == (scenario, 8)


@pytest.mark.full
def test_tuning_writes_a_config_with_the_settings_that_it_chose():
    config = synthetic("5ms", engine={"max_batch": 1}, tune={"max_batch": [8], "max_wait": ["0s"]})
    summary = loadstone.tune(config, budget="5s", out="out")
    (result,) = loadstone.run("out/tuned.yaml", duration="200ms").results
    assert (result.scenario, result.settings["engine"]["max_batch"]) == ("Offline", summary.engine["max_batch"])
