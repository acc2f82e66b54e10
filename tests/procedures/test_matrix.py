import csv
import signal
from pathlib import Path

import numpy as np
import pytest

import loadstone
from loadstone import InputError
from loadstone.config.variations import variants_of
from support.runs import cli, read_json, started, synthetic, wait_until, write_config

# It is wrong on `wrong` samples of 100, and each takes `latency`.
MODEL = """
import time, loadstone, numpy as np

class Guess(loadstone.Model):
    class Options(loadstone.Options):
        wrong: int = 0
        latency: loadstone.Duration = 0.001

    def load(self):
        if self.options.wrong == 100:
            raise OSError("no weights")

    def predict(self, batch):
        time.sleep(self.options.latency)
        return {"scores": np.where(batch["x"] < self.options.wrong, [0.0, 1], [1.0, 0])}
"""


@pytest.fixture
def guessing():
    Path("guess.py").write_text(MODEL)
    np.savez("data.npz", x=np.arange(100.0)[:, None], label=np.zeros(100, int))
    scenarios = {"Offline": {"min_duration": "0s", "min_queries": 20}}
    return {"model": {"kind": "guess.py:Guess"}, "dataset": {"path": "data.npz"}, "scenarios": scenarios}


def variant(wrong, latency):
    return {"kind": "guess.py:Guess", "wrong": wrong, "latency": latency}


def test_the_best_cell_is_the_fastest_that_is_accurate_enough(guessing):
    models = [variant(100, "1ms"), variant(0, "30ms"), variant(1, "8ms"), variant(2, "0ms"), variant(3, "30ms")]
    summary = loadstone.matrix(
        guessing | {"cost": {"per_hour": 3.6}}, vary={"model": models}, max_accuracy_loss=1, out="out"
    )
    assert summary.valid and summary.best == summary.cells[2]
    assert [cell["valid"] for cell in summary.cells] == [False, True, True, False, False]
    assert [cell["on_frontier"] for cell in summary.cells] == [False, True, True, True, False]
    assert "no weights" in summary.cells[0]["reason"] and summary.best["accuracy"]["top1"] == 99
    assert summary.best["cost_per_million"]["samples"] == pytest.approx(1000 / summary.best["score"], rel=0.05)
    with Path("out/matrix.csv").open() as file:
        assert [row["top1"] for row in csv.DictReader(file)] == ["", "100.0", "99.0", "98.0", "97.0"]
    assert "Speed against quality" in Path("out/report.html").read_text()
    assert loadstone.load(summary.folder / summary.best["folder"]).results[0].score.value == summary.best["score"]
    assert summary.to_pandas()["model"].nunique() == 4


@pytest.mark.full
def test_a_matrix_with_no_cell_over_the_floor_fails(guessing):
    done = cli("matrix", write_config(guessing | {"accuracy": {"top1": 99}}), "--vary=model.wrong=5,6", "--out=out")
    assert done.returncode == 1 and "under the floor" in done.stdout and read_json("out/summary.json")["best"] is None


def test_a_stopped_matrix_resumes_and_its_repeats_alternate():
    command = ["matrix", write_config(synthetic()), "--vary", "model.latency=1ms,2ms", "--repeats=2"]
    with started(*command) as process:
        wait_until(lambda: list(Path().glob("results/*/cells/02/repeat-1/config.yaml")))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    (out,) = Path("results").iterdir()
    kept = read_json(out / "cells/01/repeat-1/summary.json")
    assert not read_json(out / "summary.json")["valid"]
    assert cli(*command).returncode == 0 and list(Path("results").iterdir()) == [out]
    assert read_json(out / "cells/01/repeat-1/summary.json") == kept
    steps = sorted(out.glob("cells/*/repeat-*"), key=lambda step: read_json(step / "summary.json")["date"])
    assert [step.parent.name for step in steps] == ["01", "02", "02", "01"]
    assert [len(cell["scores"]) for cell in loadstone.load(out).cells] == [2, 2]
    assert "already holds this matrix" in cli(*command, "--out", out).stderr
    assert "other cells, settings or files" in cli(*command, "--out", out, "--duration=1s").stderr


@pytest.mark.full
def test_more_repeats_add_to_a_matrix_and_overwrite_replaces_it():
    vary = {"model.latency": ["1ms", "2ms", "3ms"]}
    (first,) = loadstone.matrix(synthetic(), vary=vary, out="out").cells[0]["scores"]
    Path("out/cells/03/notes.txt").write_text("mine")
    assert loadstone.matrix(synthetic(), vary=vary, out="out", repeats=2).cells[0]["scores"][0] == first
    assert loadstone.compare("out/cells/01", "out/cells/03", max_regression=10).outcome == "worse"
    assert len(loadstone.matrix(synthetic(), vary={"model.latency": "1ms"}, out="out", overwrite=True).cells) == 1
    assert sorted(map(str, Path("out/cells").glob("0[23]/*"))) == ["out/cells/03/notes.txt"]


@pytest.mark.full
@pytest.mark.alone
def test_cells_can_be_searched():
    config = synthetic(mode="both", search={"max_trials": 8})
    summary = loadstone.matrix(
        config, vary={"model.latency": ["8ms", "2ms"]}, command="search", percentile=90, duration="1s", repeats=2
    )
    assert summary.best["values"] == {"model.latency": "2ms"} and 250 < summary.best["score"] <= 500
    assert summary.best["score"] == min(summary.best["scores"])


@pytest.mark.parametrize(
    ("text", "typed", "values"),
    [
        ("a.b=1.10, no,5ms", ["1.10", "no", "5ms"], ["1.10", "no", "5ms"]),
        ("a.b=[1,2],{c: 3},'x,y'", ["[1,2]", "{c: 3}", "'x,y'"], [[1, 2], {"c": 3}, "x,y"]),
        ("a.b=m.py:A,http://h:1/v", ["m.py:A", "http://h:1/v"], ["m.py:A", "http://h:1/v"]),
    ],
)
def test_values_are_split_at_their_own_commas(text, typed, values):
    variants = variants_of([text])
    assert ([each.typed["a.b"] for each in variants], [each.values["a.b"] for each in variants]) == (typed, values)


@pytest.mark.parametrize(
    ("vary", "arguments", "message"),
    [
        ([], {}, "needs a key to vary"),
        (["model.latency"], {}, "no values"),
        (["model.latncy=1ms,2ms"], {}, "Did you mean 'latency'"),
        (["model.latency=1ms,1ms"], {}, "listed twice"),
        (["model.latency=[1ms"], {}, "cannot be told apart"),
        (["scenarios.Offline.min_duration=1s,2s"], {"duration": "1s"}, "have the same config"),
        (["model.latency=1ms,2ms"], {"scenario": "Server"}, "Add --qps"),
        (["model.latency=1ms,2ms"], {"command": "sweep"}, "run or search"),
        (["nodes.args.--api-key=SECRET1,SECRET2"], {}, "may hold a secret"),
        (["nodes.headers.X-Key=SECRET1,SECRET2"], {}, "may hold a secret"),
        (["nodes.command=[serve, --api-key, SECRET1],[serve]"], {}, "may hold a secret"),
        (["nodes.urls='http://h/p?key=SECRET1',http://h"], {}, "may hold a secret"),
    ],
)
def test_a_bad_matrix_is_refused_before_it_starts(vary, arguments, message):
    with pytest.raises(InputError, match=message) as refusal:
        loadstone.matrix(synthetic(), vary=vary, **arguments)
    assert "SECRET" not in str(refusal.value) and not Path("results").exists()


def test_an_error_that_every_cell_has_is_told_in_full_twice_and_leaves_the_folder_usable():
    Path("rows.csv").write_text("a,b\n1,2\n")
    command = ["matrix", write_config(synthetic()), "--vary=engine.max_batch=1,2,4", "--out=out"]
    done = cli(*command, "--set=dataset={kind: table, path: rows.csv, labels: absent}")
    assert done.returncode == 2 and (done.stdout + done.stderr).count("'absent'") == 2
    assert cli(*command).returncode == 0


def test_the_answer_says_when_one_sample_decided(guessing):
    models = [variant(0, "8ms"), variant(1, "0ms")]
    assert (
        "With only 100 samples" in loadstone.matrix(guessing, vary={"model": models}, max_accuracy_loss=0.5).conclusion
    )
