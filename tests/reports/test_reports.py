import csv
import json
import math
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import loadstone
from loadstone import InputError
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import interval, noise_between
from loadstone.reports import charts
from loadstone.sdk.units import figure
from loadstone.store.saved import read_records, read_saved
from support.runs import FORMAT_1, cli, read_json, saved_records, synthetic

MARKUP = "<script>document.title='x'</script>"
SCENARIOS = {
    "Offline": {"min_duration": "0s", "min_queries": 100},
    "Server": {"min_duration": "200ms", "qps": 300, "percentile": 90, "latency_bound": "5s"},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("saved") / "run"
    results = loadstone.run(synthetic(scenarios=SCENARIOS), repeats=3, out=out).results
    # Whether Server keeps up depends on the machine.
    assert len(results) == 6 and all(result.valid or is_past_knee(result) for result in results)
    return out


def edited(saved, name, throughputs, **changes):
    """A valid copy with these Offline scores, and the same Server latency throughout."""
    shutil.copytree(saved, name)
    Path(name, "summary.json").write_text(json.dumps(read_json(saved / "summary.json") | {"valid": True}))
    scores = iter(throughputs)
    for file in (Path(name, path) for path in read_json(saved / "summary.json")["results"]):
        result = read_json(file) | {"valid": True, "reasons": []}
        result["latency_ms"]["p90"] = 2
        if result["scenario"] == "Offline":
            result["score"]["value"] = next(scores)
        else:
            result["settings"] |= changes
        file.write_text(json.dumps(result))
    return name


def test_repeats_give_their_spread(saved):
    summary = read_json(saved / "summary.json")
    scores = [read_json(saved / path)["score"]["value"] for path in summary["results"][::2]]
    assert summary["spread"][0]["values"] == scores
    assert summary["spread"][0]["deviation_percent"] == pytest.approx(100 * stats.variation(scores, ddof=1))


def test_the_interval_is_welchs():
    first, second = [100, 104, 97, 101, 99], [90, 95, 93, 88, 92]
    low, high = stats.ttest_ind(np.log(first), np.log(second), equal_var=False).confidence_interval()
    assert (high - low) / 2 <= interval(noise_between(first), noise_between(second)) <= 1.1 * (high - low) / 2


@pytest.mark.parametrize(
    ("scores", "verdict", "code"),
    [
        ([100, 99, 100.5], "within noise", 0),
        ([80, 80.5, 79.5], "regression", 1),
        pytest.param([120, 121, 119], "better", 0, marks=pytest.mark.full),
        ([70, 130, 100], "too noisy to decide", 1),
    ],
)
def test_a_difference_is_real_only_beyond_the_noise(saved, scores, verdict, code):
    folders = edited(saved, "a", [100, 100.5, 99.5]), edited(saved, "b", scores)
    done = cli("compare", *folders, "--max-regression", "5%", "--json")
    assert (done.returncode, json.loads(done.stdout)["changes"][0]["verdict"]) == (code, verdict)


def test_server_latency_is_compared_only_at_equal_rates(saved):
    folders = edited(saved, "a", [9, 9, 9]), edited(saved, "b", [9, 9, 9], qps=200)
    summary = loadstone.compare(*folders, max_regression=5)
    assert summary.differences == {"Server.qps": [300, 200]}
    assert [change["verdict"] for change in summary.changes] == ["same", "missing", "not in the baseline"]
    assert not summary.valid and loadstone.compare(*folders).valid


def test_the_accuracy_change_is_shown_and_an_invalid_run_fails():
    for name, label in (("a", 1), ("b", 0)):
        np.savez(f"{name}.npz", x=[[0.0, 1], [1, 0]] * 20, label=[label, 0] * 20)
        config = synthetic(dataset={"kind": "npz", "path": f"{name}.npz"}, mode="accuracy")
        loadstone.run(config, out=name)
    loadstone.run(config | {"accuracy": {"top1": 99}}, out="c")
    summary = loadstone.compare("a", "b", "c", max_regression=5)
    assert [(change["change_percent"], change["verdict"]) for change in summary.changes] == [
        (-50, "regression"),
        (None, "invalid"),
    ]
    assert "dataset fingerprint" in summary.differences


def test_records_export_to_csv(saved):
    shutil.copytree(saved, "out")
    assert cli("report", "out", "--csv").returncode == 0
    with Path("out/Server/performance/queries.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["done_ns"]) for row in rows] == saved_records("Server")["done"].tolist()
    assert (rows[0]["status"], rows[0]["node"]) == ("ok", "")


@pytest.mark.parametrize(
    "damaged", ["summary.json", "Server/performance/result.json", "Server/performance/queries.npz"]
)
def test_a_damaged_folder_is_named(saved, damaged):
    shutil.copytree(saved, "out")
    Path("out", damaged).write_text("{")
    with pytest.raises(InputError, match=f"{damaged} cannot be read"):
        loadstone.report("out")


def test_five_million_queries_make_a_small_page(saved):
    shutil.copytree(saved, "out")
    records = {name: np.resize(column, 5_000_000) for name, column in saved_records("Server").items()}
    records["issued"] = np.arange(5_000_000) * 1000
    records["done"] = records["issued"] + np.random.default_rng(0).integers(1, 10**7, 5_000_000)
    np.savez("out/Server/performance/queries.npz", **records)
    assert loadstone.report("out").stat().st_size < 3e6
    shutil.rmtree("out")


@pytest.mark.parametrize("width", [375, pytest.param(1280, marks=pytest.mark.full)])
def test_the_page_opens_in_a_browser_with_no_errors_or_requests(browser, width):
    summary = loadstone.sweep(synthetic(), qps=[100, 200], requests=20, title=MARKUP)
    page, seen = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: seen.append(message.text))
    page.on("pageerror", seen.append)
    page.on("request", lambda request: seen.append(request.url))
    page.goto(url := (summary.folder / "report.html").as_uri())
    assert seen == [url]
    assert page.inner_text("#kind").startswith(MARKUP) and "requests a second" in page.inner_text("h1")
    assert "No bound was set" in page.inner_text("header.plain")
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 8
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


def test_a_large_change_is_real_however_wide_the_noise(saved):
    summary = loadstone.compare(edited(saved, "a", [10, 15, 7]), edited(saved, "b", [100, 150, 70]), max_regression=5)
    assert summary.valid and summary.changes[0]["verdict"] == "better"


@pytest.mark.parametrize(
    ("number", "text"),
    [(99.99999999999999, "100"), (-99.9999, "-100"), (9.9999, "10"), (20, "20"), (0.5, "0.5"), (math.nan, "nan")],
)
def test_a_figure_keeps_its_whole_zeros(number, text):
    assert figure(number) == text


@pytest.mark.parametrize(
    ("bounds", "drawn"),
    [
        ({}, {}),
        ({"latency_bound_ms": 50}, {"bound": 50, "p90 must be below": 50}),
        (
            {"latency_bound_ms": 50, "wait_bound_ms": 5},
            {"bound": 50, "p90 latency must be below": 50},
        ),
    ],
)
def test_a_latency_plot_shows_only_the_bound_on_latency(bounds, drawn):
    result, folder = read_saved(FORMAT_1).each()[1]
    result.settings.update(bounds)
    distribution, *_ = charts.of_result(result, read_records(folder))
    _, *marks = distribution.axes[0].lines
    assert {mark.get_label(): mark.get_ydata()[0] for mark in marks} == drawn


def test_a_title_is_drawn_in_a_font_that_has_it_or_gets_a_warning():
    # Matplotlib's STIX fonts have this script capital, and its usual font does not. No font has a noncharacter.
    summary = loadstone.sweep(synthetic(), qps=[200], requests=10, title="\U0001d49c \ufdd0")
    assert "No installed font has &#39;\ufdd0&#39;" in (summary.folder / "report.html").read_text("utf-8")
    plot = charts.titled(charts.of_sweep_together(summary.results), "\U0001d49c")
    with warnings.catch_warnings(action="error"):
        plot.savefig("title.png")


@pytest.mark.full
@pytest.mark.alone
def test_repeats_are_valid_on_a_quiet_machine():
    assert loadstone.run(synthetic(scenarios=SCENARIOS), repeats=3).valid
