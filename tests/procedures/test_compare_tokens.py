"""`compare` on language models' results, whose times are known."""

import numpy as np
import pytest

import loadstone
from loadstone.analysis.measures import spreads
from loadstone.store.saved import read_saved
from support.token_results import MILLISECOND, saved_run, streams, trial

OVERLOADED = {"valid": False, "reasons": [{"code": "overloaded", "message": "", "fix": ""}]}


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    """Plots take most of a comparison's time."""
    monkeypatch.setattr("loadstone.procedures.compare.try_report", lambda *arguments: None)


def compare(before, after, command="sweep", configs=(None, None)):
    folders = [saved_run(*run) for run in zip("ab", [command] * 2, [before, after], configs, strict=True)]
    summary = loadstone.compare(*folders, max_regression=10)
    return summary, {change["name"]: change for change in summary.changes}


def failing(changes):
    return {name: change["verdict"] for name, change in changes.items() if change["fails"]}


def test_a_slower_first_token_fails_though_whole_latency_hides_it():
    before, after = (trial(streams(ttft_ms, output=201), "Server", qps=20, percentile=90) for ttft_ms in (20, 30))
    summary, changes = compare([before], [after], "run")
    names = ["Server TTFT p50 at 20 queries/s", "Server TTFT p90 at 20 queries/s"]
    assert failing(changes) == dict.fromkeys(names, "regression") and not summary.valid
    assert [changes[name]["change_percent"] for name in names] == pytest.approx([50, 50])
    assert changes["Server TPOT p90 at 20 queries/s"]["verdict"] == "same"
    assert list(summary.curves) == ["Server", "Server ttft", "Server tpot"]


@pytest.mark.parametrize(("tpot_ms", "verdict"), [(8, "better"), (10.5, "within the limit"), (12, "regression")])
def test_tpot_is_better_lower(tpot_ms, verdict):
    _, changes = compare([trial(streams(), concurrency=4)], [trial(streams(tpot_ms=tpot_ms), concurrency=4)])
    assert changes["TPOT p99 at concurrency 4"]["verdict"] == verdict


def test_fewer_tokens_a_second_fail_though_as_many_requests_end():
    _, changes = compare([trial(streams(output=21), concurrency=4)], [trial(streams(output=11), concurrency=4)])
    assert failing(changes) == {"Output at concurrency 4": "regression"}


def test_at_a_rate_that_was_held_tokens_a_second_are_shown_and_not_judged():
    summary, changes = compare([trial(streams(), qps=20)], [trial(streams(apart_ms=70), qps=20)])
    assert changes["Sweep output at 20 queries/s"]["verdict"] == "worse" and summary.valid


def test_past_the_knee_tokens_a_second_are_judged_and_ttft_is_not():
    before = trial(streams(), changes=OVERLOADED, qps=40)
    after = trial(streams(ttft_ms=200, apart_ms=80), changes=OVERLOADED, qps=40)
    _, changes = compare([before], [after])
    assert set(failing(changes)) == {"Throughput at 40 queries/s", "Sweep output at 40 queries/s"}
    assert changes["Sweep TTFT p99 at 40 queries/s"]["verdict"] == "worse"


@pytest.mark.parametrize(
    ("codes", "verdict"),
    [
        ((["ttft_bound"], ["ttft_bound"]), "same"),
        ((["ttft_bound"], []), "same"),
        (([], ["ttft_bound"]), "invalid"),
        ((["ttft_bound"], ["ttft_bound", "failed_samples"]), "invalid"),
    ],
)
def test_a_point_past_a_bound_is_compared_unless_the_baseline_held_it(codes, verdict):
    verdicts = [
        {"valid": not own, "reasons": [{"code": code, "message": "", "fix": ""} for code in own]} for own in codes
    ]
    summary, changes = compare(*([trial(streams(), changes=own, concurrency=4)] for own in verdicts))
    assert (changes["TTFT p99 at concurrency 4"]["verdict"], summary.valid) == (verdict, verdict == "same")


def test_an_unsteady_ttft_is_too_noisy_though_latency_is_steady():
    records = streams(ttft_ms=10, output=201)
    records["first_token"] = records["first_token"] + np.repeat([0, 20, 0, 30, 0], 40) * MILLISECOND
    _, changes = compare([trial(records, qps=20)], [trial(records, qps=20)])
    assert failing(changes) == {f"Sweep TTFT p{percent} at 20 queries/s": "too noisy to decide" for percent in (50, 99)}


def test_replies_that_end_together_are_a_steady_flow():
    records = streams(count=48)
    batch = np.arange(48) // 16
    for name in ("scheduled", "issued", "sent"):
        records[name] = batch * 1000 * MILLISECOND
    records["first_token"] = records["sent"] + 10 * MILLISECOND
    records["done"] = records["last_token"] = records["sent"] + 999 * MILLISECOND + np.arange(48)
    summary, changes = compare([trial(records, concurrency=16)], [trial(records, concurrency=16)])
    assert summary.valid and changes["Output at concurrency 16"]["noise_percent"] < 5


def test_a_run_that_lost_its_streams_fails():
    whole = {"ttft_ms": None, "tpot_ms": None}
    _, changes = compare([trial(streams(), concurrency=4)], [trial(streams(), changes=whole, concurrency=4)])
    assert list(failing(changes).values()) == ["missing"] * 4


def test_repeats_give_the_noise_and_the_spread():
    before, after = ([trial(streams(tpot_ms=ms), "Offline") for ms in run] for run in ([10, 12, 8], [11, 13, 9]))
    _, changes = compare(before, after, "run")
    # Offline's TTFT is only a place in the queue.
    assert list(changes) == ["Offline throughput", "Offline TPOT p50", "Offline TPOT p99", "Offline output"]
    assert [changes["Offline TPOT p50"][key] for key in ("verdict", "noise_from")] == ["too noisy to decide", "repeats"]
    values = {
        spread["name"]: spread["values"]
        for spread in spreads(read_saved(saved_run("c", "run", before)).summary.results)
    }
    assert values["Offline TPOT p99"] == [10, 12, 8]


def test_other_bounds_and_lengths_are_pointed_out():
    before = trial(streams(output=21), qps=20, ttft_bound_ms=500, dispatch={"generation": {"template_tokens": 30}})
    records = streams(output=11)
    records["tokens_in"] = records["tokens_in"] + 1
    after = trial(records, qps=20, tpot_bound_ms=50, dispatch={"generation": {"template_tokens": 31}})
    configs = [{"dataset": {"input_tokens": length}} for length in (145, {"min": 100, "max": 190})]
    summary, _ = compare([before], [after], configs=configs)
    assert summary.differences == {
        "Sweep.ttft_bound_ms": [500, None],
        "Sweep.tpot_bound_ms": [None, 50],
        "Sweep.dispatch.generation.template_tokens": [30, 31],
        "dataset.input_tokens": [145, {"min": 100, "max": 190}],
        "mean output tokens": [21, 11],
    }


def test_peaks_under_bounds_on_different_figures_are_not_compared():
    folders = [
        saved_run(key, "search", [trial(streams(), "Server", qps=20, **{key: 50})], peak_qps=20, lowest_failing_qps=21)
        for key in ("ttft_bound_ms", "tpot_bound_ms")
    ]
    assert [(change["name"], change["verdict"]) for change in loadstone.compare(*folders).changes] == [
        ("Peak rate with p99 TTFT in 50 ms", "missing"),
        ("Peak rate with p99 TPOT in 50 ms", "not in the baseline"),
    ]
