"""`compare` as a gate, and `trend`."""

import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import loadstone
from loadstone import InputError
from loadstone.analysis.accuracy_changes import Accuracy, judge_accuracy
from loadstone.analysis.steps import find_steps
from support.runs import FORMAT_1, cli, synthetic
from support.saved_results import saved, timed

STEADY = [100, 101, 99]
LABEL = "a|b *c* <i>d</i> [e](f) `g` \x07@h\n東京"


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    """Plots take most of a comparison's time."""
    monkeypatch.setattr("loadstone.procedures.compare.try_report", lambda *arguments: None)


@pytest.mark.parametrize(
    ("scores", "outcome", "verdict", "opening"),
    [
        ([100, 100.5, 99], "passed", "within noise", "Passed"),
        ([106, 106.5, 107], "passed", "within the limit", "Passed"),
        ([120, 121, 119], "worse", "regression", "Worse"),
        ([90, 112, 100], "too noisy to tell", "too noisy to decide", "Too noisy to tell"),
    ],
)
def test_worse_and_too_noisy_are_told_apart(scores, outcome, verdict, opening):
    summary = loadstone.compare(timed("a", STEADY), timed("b", scores), max_regression=10)
    assert (summary.outcome, summary.changes[0]["verdict"], summary.valid) == (outcome, verdict, outcome == "passed")
    assert summary.conclusion.startswith(opening) and bool(summary.repeats_needed) == (opening == "Too noisy to tell")


def test_the_repeats_that_are_asked_for_would_decide():
    scores = [90, 112, 100]
    needed = loadstone.compare(timed("a", STEADY), timed("b", scores), max_regression=10).repeats_needed

    def upper_end(repeats):
        before, after = np.log(STEADY), np.log(scores)
        variances = np.array([before.var(ddof=1), after.var(ddof=1)]) / repeats
        freedom = variances.sum() ** 2 / (variances**2).sum() * (repeats - 1)
        return np.exp(after.mean() - before.mean() + stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5)

    assert upper_end(needed) <= 1.1 < upper_end(needed - 2)


def test_only_the_chosen_figure_is_gated():
    folders = timed("a", STEADY), timed("b", STEADY, tails=[150, 151, 149])
    assert loadstone.compare(*folders, max_regression=10, figures=["score", "latency_ms.p50"]).valid
    summary = loadstone.compare(*folders, max_regression=10, figures="latency_ms.p99")
    assert [(change["name"], change["verdict"]) for change in summary.changes] == [
        ("SingleStream latency_ms.p99", "regression")
    ]


@pytest.mark.parametrize(
    ("name", "message"), [("latency_ms.p9", "Did you mean"), ("ttft_ms.p99", "was not measured"), ("top1", "no figure")]
)
def test_a_gate_on_a_figure_that_is_not_there_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        loadstone.compare(timed("a", STEADY), timed("b", STEADY), max_regression=10, figures=name)


def test_markdown_and_junit_keep_a_label_as_text():
    folders = timed("a", STEADY), timed("b", [120, 121, 119], label=LABEL), timed("c", [90, 112, 100])
    done = cli("compare", *folders, "--max-regression=10%", "--markdown=new/gate.md", "--junit=gate.xml")
    page = MarkdownIt("commonmark").enable("table").render(Path("new/gate.md").read_text("utf-8"))
    assert done.returncode == 1 and page.startswith("<h3>Worse")
    assert "<td>a|b *c* &lt;i&gt;d&lt;/i&gt; [e](f) `g`  @\u2060h 東京</td>" in page
    suite = ElementTree.parse("gate.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "1")
    assert suite[0].get("classname").endswith("@h 東京") and "repeats" in suite[1][0].get("message")


@pytest.mark.parametrize("gained", [0, 3, 20])
def test_accuracy_by_sample_follows_mcnemars_test(gained):
    for lost in range(gained + 1, gained + 25):
        before = [0] * gained + [100] * (1000 - gained)
        after = [100] * gained + [0] * lost + [100] * (1000 - gained - lost)
        change = judge_accuracy(*(Accuracy("top1", np.mean(each), 1000, None, each) for each in (before, after)), None)
        chance = stats.chi2.sf((lost - gained - 1) ** 2 / (lost + gained), 1)
        assert (change.verdict == "worse") == (chance < 0.05) and f"{lost} lost and {gained} gained" in change.note


def test_a_loss_that_only_pairs_can_show_is_found_in_real_runs():
    data = {"x": np.arange(400.0)[:, None], "label": np.zeros(400, int)}
    for name, wrong in (("a", 100), ("b", 112)):
        model = lambda x, wrong=wrong: np.where(x < wrong, [0.0, 1], [1.0, 0])  # noqa: E731
        loadstone.run({"model": model, "dataset": data, "mode": "accuracy"}, out=name)
    (change,) = loadstone.compare("a", "b", max_regression=1, figures="top1").changes
    assert (change["verdict"], change["note"]) == ("regression", "of 400 answers, 12 lost and 0 gained")


def test_results_carry_their_date_commit_and_label():
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message=m"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    summary = loadstone.run(synthetic(), label=LABEL, out="out")
    for each in (summary, summary.results[0], loadstone.load("out")):
        assert (each.commit, each.label, each.uncommitted_changes) == (commit, LABEL, False) and each.date
    assert loadstone.load(FORMAT_1).date is None


def test_a_trend_goes_by_date_and_marks_the_step():
    for day, score in enumerate([100, 101, 99, 160, 100, 125, 126, 124, 125], 1):
        timed(f"runs/{10 - day}", [score], date=f"2026-03-0{day}T00:00:00+00:00", label=f"day {day} $x$")
    Path("runs/broken").mkdir()
    Path("runs/broken/summary.json").write_text("{")
    summary = loadstone.trend("runs", out="runs/trend")
    assert [(step["verdict"], step["first"]["label"]) for step in summary.steps] == [("worse", "day 6 $x$")]
    assert summary.steps[0]["change_percent"] == pytest.approx(25, abs=1)
    assert summary.series[0]["points"][0]["label"] == "day 1 $x$" and "left out" in summary.warnings[0]
    assert loadstone.trend("runs").steps == summary.steps


@pytest.mark.parametrize(("before", "after", "percent"), [(100, 0, -100), (0, 100, None)])
def test_a_step_to_or_from_zero_is_a_step(before, after, percent):
    for day, score in enumerate([before] * 3 + [after] * 3, 1):
        saved(f"runs/{day}", "accuracy", [{"accuracy": {"top1": score}}], date=f"2026-03-0{day}T00:00:00+00:00")
    (step,) = loadstone.trend("runs").steps
    assert (step["before"], step["after"], step["change_percent"]) == (before, after, percent)


def test_a_lone_latest_jump_is_not_yet_a_step():
    for day, score in enumerate([100, 101, 99, 100, 130], 1):
        timed(f"runs/{day}", [score], date=f"2026-03-0{day}T00:00:00+00:00")
    summary = loadstone.trend("runs")
    assert summary.steps == [] and "stands out" in summary.warnings[0]


@pytest.mark.parametrize("length", [8, 30, 200])
def test_steps_are_found_in_noise_and_seldom_imagined(length):
    imagined = found = 0
    for seed in range(200):
        noise = np.exp(np.random.default_rng(seed).normal(0, 0.02, length))
        imagined += bool(find_steps(noise.tolist(), 5))
        stepped = noise * np.where(np.arange(length) >= length // 2, 1.2, 1)
        found += [step.position for step in find_steps(stepped.tolist(), 5)] == [length // 2]
    assert imagined <= 6 and found >= 190
