"""`compare` on saved results whose figures are edited to known values."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import loadstone
from loadstone.analysis.accuracy_changes import Accuracy, judge_accuracy
from loadstone.analysis.differences import differences
from loadstone.rules.scenarios import SWEEP
from support.saved_results import saved


def compare_scores(metric, before, after, better=None, answers=200, limit=None):
    stated = {"accuracy_better": {metric: better}} if better else {}
    counts = {"issued": answers, "ok": answers, "failed": 0}
    folders = [
        saved(name, "accuracy", [{"accuracy": {metric: score, "coverage": 100}, "counts": counts, **stated}])
        for name, score in (("a", before), ("b", after))
    ]
    return loadstone.compare(*folders, max_regression=limit)


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    """Plots take most of a comparison's time."""
    monkeypatch.setattr("loadstone.procedures.compare.try_report", lambda *arguments: None)


@pytest.mark.parametrize(
    ("metric", "better", "before", "after", "verdict", "passes"),
    [
        ("error", "lower", 10, 20, "regression", False),
        ("error", "lower", 20, 10, "better", True),
        ("error", "lower", 0, 0, "same", True),
        ("error", "lower", 0, 10, "regression", False),
        ("error", None, 10, 20, "changed", False),
        ("error", None, 20, 10, "changed", False),
        ("error", None, 10, 10.2, "within noise", True),
        ("f1", "lower", 90, 70, "better", True),
        ("f1", None, 90, 70, "regression", False),
        ("top5", None, 70, 90, "better", True),
        ("match", None, 100, 0, "regression", False),
        ("top1", None, 80, 75, "too noisy to decide", False),
        ("log_loss", None, 0.4, 0.6, "regression", False),
        ("log_loss", None, 0.6, 0.4, "better", True),
    ],
)
def test_a_metric_is_judged_in_its_own_direction(metric, better, before, after, verdict, passes):
    summary = compare_scores(metric, before, after, better, limit=5)
    assert ([change["verdict"] for change in summary.changes], summary.valid) == ([verdict], passes)


def test_one_answer_in_200_is_said_and_is_within_noise():
    summary = compare_scores("match", 100, 99.5)
    assert summary.changes[0]["verdict"] == "within noise" and summary.changes[0]["noise_percent"] > 0.5
    assert "one answer of 200 differs" in summary.conclusion and "0 of 1" in summary.conclusion


def test_the_same_share_of_many_answers_is_worse():
    assert compare_scores("match", 100, 99.5, answers=20000).changes[0]["verdict"] == "worse"


@pytest.mark.parametrize(("answers", "right"), [(50, 50), (200, 200), (200, 150), (5000, 3800)])
def test_a_loss_is_real_when_a_chi_squared_test_says_so(answers, right):
    for left in range(right - 1, max(0, right - 120), -1):
        table = [[right, answers - right], [left, answers - left]]
        scores = [Accuracy("top1", 100 * count / answers, answers, None) for count in (right, left)]
        assert (judge_accuracy(*scores, None).verdict == "worse") == (stats.chi2_contingency(table).pvalue < 0.05)


def test_scale_has_a_row_for_each_count_of_nodes():
    node = {"name": "n", "url": "u", "ok": 1, "failed": 0, "retries": 0, "errors": {}}
    node |= {"latency_ms": None, "breakdown_ms": None}

    def scaled(name, *rates):
        points = [
            {"scenario": "Offline", "nodes": [node] * count, "score": {"name": "s", "value": rate, "unit": "samples/s"}}
            for count, rate in enumerate(rates, 1)
        ]
        return saved(name, "performance", points, command="scale")

    changes = loadstone.compare(scaled("a", 48.8, 97.1), scaled("b", 32.4, 65.6)).changes
    assert [(change["name"], change["baseline"], change["value"]) for change in changes] == [
        ("Offline throughput on 1 node", 48.8, 32.4),
        ("Offline throughput on 2 nodes", 97.1, 65.6),
    ]


@pytest.mark.parametrize(
    ("stated", "verdict"),
    [
        ({}, "worse"),
        ({"peak_interval_qps": [89, 92]}, "worse"),
        ({"peak_interval_qps": [70, 120]}, "within noise"),
        ({"peak_interval_qps": [90, None]}, "cannot be judged"),
    ],
)
def test_a_peaks_noise_is_its_stated_interval(stated, verdict):
    before = saved("a", "performance", [], command="search", peak_qps=100, lowest_failing_qps=101)
    after = saved("b", "performance", [], command="search", peak_qps=90, lowest_failing_qps=91, **stated)
    assert loadstone.compare(before, after).changes[0]["verdict"] == verdict


def swept(name, capacity, code="overloaded"):
    """One point at 100 queries a second, on a system that answers fewer."""
    due, done = np.arange(400) / 100, np.arange(1, 401) / capacity
    point = {"scenario": SWEEP.name, "valid": False, "reasons": [{"code": code, "message": "m", "fix": "f"}]}
    point |= {"settings": {"qps": 100, "arrivals": "uniform"}, "throughput": capacity}
    saved(name, "performance", [point | {"latency_ms": {"p99": 1000 * np.percentile(done - due, 99)}}], command="sweep")
    with np.load(file := Path(name, "0/queries.npz")) as released:
        columns = {key: np.resize(column, 400) for key, column in released.items()}
    np.savez(file, **columns | {"scheduled": (due * 1e9).astype(np.int64), "done": (done * 1e9).astype(np.int64)})
    return name


@pytest.mark.parametrize(("capacity", "passes"), [(80, True), (90, True), (70, False)])
def test_a_point_past_the_knee_is_compared_and_gated_by_its_throughput(capacity, passes):
    summary = loadstone.compare(swept("a", 80), swept("b", capacity), max_regression=5)
    latency, throughput = summary.changes
    assert latency["name"] == "Uniform p99 at 100 queries/s" and latency["change_percent"] is not None
    assert (throughput["baseline"], throughput["value"], summary.valid) == (80, capacity, passes)


def test_a_point_that_is_invalid_for_another_reason_still_fails():
    summary = loadstone.compare(swept("a", 80), swept("b", 80, code="retries"), max_regression=5)
    assert not summary.valid and {change["verdict"] for change in summary.changes} == {"invalid"}


def test_a_node_that_only_one_run_had_is_told_by_its_processors():
    node = {"machine.nodes.0.cpu.model": "c", "machine.nodes.0.gpus.0.name": "g", "machine.nodes.0.python": "3.12"}
    assert list(differences([{"machine.nodes": []}, node])) == list(node)[:2]
    assert list(differences([node, node | {"machine.nodes.0.python": "3.13"}])) == ["machine.nodes.0.python"]
