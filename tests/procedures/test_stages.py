from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import loadstone
import truth_decisions
from loadstone import InputError
from loadstone.analysis.stages import count_before_recovery
from loadstone.config.procedures import LoadStage
from loadstone.procedures.arrivals import draw_stages
from support.runs import cli, codes, synthetic, write_config


def staged(*stages, latency="5ms", **sections):
    return synthetic(latency, sweep={"stages": [{"qps": qps, "duration": time} for qps, time in stages]}, **sections)


@pytest.mark.parametrize("law", ["poisson", "uniform", "pareto"])
@pytest.mark.parametrize("seed", range(5))
def test_each_stage_gets_exactly_its_requests(law, seed):
    stages = [{"qps": 50, "duration": "2s"}, {"qps": 0, "duration": "1s"}, {"qps": 0, "to_qps": 400, "duration": "3s"}]
    offsets = draw_stages(law, [LoadStage(**stage) for stage in stages], seed) / 1e9
    assert np.histogram(offsets, [0, 2, 3, 6])[0].tolist() == [100, 0, 600] and (np.diff(offsets) >= 0).all()


@pytest.mark.parametrize(("first", "last"), [(0, 1000), (1000, 0), (200, 800)])
def test_a_ramps_rate_moves_evenly(first, last):
    offsets = draw_stages("poisson", [LoadStage(qps=first, to_qps=last, duration="10s")], 0) / 1e10
    assert stats.kstest(offsets, lambda t: (first * t + (last - first) * t**2 / 2) / ((first + last) / 2)).pvalue > 0.01


@pytest.mark.parametrize(
    ("pattern", "late"),
    [
        ("." * 50, 0),
        ("x" * 30 + "." * 50, 30),
        ("x" * 30 + ".x" + "x" + "." * 50, 33),
        ("x" * 30 + "." * 150 + "x" + "." * 150, 30),
        ("x" * 30 + "." * 100 + "x" * 20 + "." * 120, 149),
        ("x" * 30 + "." * 5, None),
        ("x" * 30 + ("." * 19 + "x") * 20 + "." * 19, None),
        ("", None),
    ],
)
def test_recovery_is_where_the_misses_fall_to_the_percentile(pattern, late):
    assert count_before_recovery(np.array([mark == "x" for mark in pattern], bool), 0.01) == late


def test_a_spike_is_one_trial_with_figures_for_each_stage():
    config = staged((20, "500ms"), (400, "500ms"), (20, "4s"), latency="10ms", cost={"per_hour": 1})
    summary = loadstone.sweep(config, latency_bound="500ms", out="out")
    (result,) = summary.results
    assert [(stage.counts.ok, stage.within_bounds) for stage in result.stages] == [
        (10, True),
        (200, False),
        (80, False),
    ]
    # 150 are left, which a spare 80 a second bring down to the bound's 50 in 1.25 s. A slow machine takes longer.
    assert result.valid and 1 < result.recovery_s == summary.recovery_s
    assert result.cost_per_million.samples == pytest.approx(1e6 / 3600 / result.throughput)
    assert "to get back to p99 latency within 500 ms" in Path("out/report.html").read_text()


def test_a_system_that_does_not_recover_is_invalid_and_an_assumed_bound_is_said():
    done = cli("sweep", write_config(staged((1000, "300ms"), (100, "200ms"))), "--out=out")
    (result,) = loadstone.load("out").results
    assert (done.returncode, codes(result), result.recovery_s) == (1, ["not_recovered"], None)
    assert "No bound was set, so the stages are judged by p99 latency within 100 ms" in done.stderr


def test_a_ramp_that_ends_over_the_bound_is_invalid():
    config = synthetic("5ms", sweep={"stages": [{"qps": 0, "to_qps": 800, "duration": "500ms"}]})
    assert codes(loadstone.sweep(config, latency_bound="50ms").results[0]) == ["latency_bound"]


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (staged((0, "1s")), {}, "would send no request"),
        (staged((5, "1s")), {"duration": "1s"}, "cannot be used with sweep.stages"),
        (staged((10**9, "1h")), {}, "of memory"),
        (synthetic(), {"latency_bound": "1s"}, "use --goodput-p99"),
    ],
)
def test_bad_stages_are_refused(config, arguments, message):
    with pytest.raises(InputError, match=message):
        loadstone.sweep(config, **arguments)


def test_duration_cuts_a_replay():
    Path("times.txt").write_text("".join(f"{tenth / 10}\n" for tenth in range(600)))
    (result,) = loadstone.sweep(synthetic(), timestamps="times.txt", duration="450ms").results
    assert result.counts.issued == 5


def test_a_sweeps_repeats_go_round_its_points():
    summary = loadstone.sweep(synthetic(), concurrency=[1, 2], requests=30, repeats=2)
    assert [result.settings["concurrency"] for result in summary.results] == [1, 2, 1, 2]
    assert [len(spread["values"]) for spread in summary.spread] == [2, 2]


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("leak", [0, 40_000])
def test_a_soak_shows_a_leak_and_only_a_leak(leak):
    kept = []

    def model(x):
        kept.append(b"x" * leak)
        return x

    (result,) = loadstone.sweep(staged((500, "8s")) | {"model": model}).results
    # The middles of the first and the last fifth are 3,200 requests apart.
    assert result.drift.memory_bytes[-1] - result.drift.memory_bytes[0] == pytest.approx(3200 * leak, rel=0.15, abs=2e6)
    assert any("memory kept rising" in warning for warning in result.warnings) == bool(leak)


@pytest.mark.full
@pytest.mark.alone
def test_recovery_agrees_with_a_simulation():
    spike = truth_decisions.SPIKES[0]
    assert truth_decisions.recovery_agrees(
        truth_decisions.true_recovery(spike), truth_decisions.measured_recovery(spike)
    )


def test_a_pause_after_a_spike_does_not_hide_its_backlog():
    config = staged((400, "300ms"), (0, "3s"), (20, "600ms"), (400, "10ms"), (20, "600ms"), latency="10ms")
    (result,) = loadstone.sweep(config, latency_bound="500ms").results
    # 120 requests take 1.2 s, of which the first spike itself lasts 0.3 s. The second is too short to count.
    assert 0.9 <= result.recovery_s < 3
