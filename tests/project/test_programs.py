"""A running program's own models and data, and saved results in a notebook."""

import sys
import threading
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas
import pytest

import loadstone
from loadstone import InputError
from support.runs import FORMAT_1, ROOT, cli

X = np.array([[0.0, 1], [1, 0], [0.2, 0.8], [0.9, 0.1]])
# The larger of each row is right for three.
LABELS = np.array([1, 0, 1, 1])
FRAME = pandas.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": LABELS})
full = pytest.mark.full


def plugin_class():
    class Scaled(loadstone.Model):
        class Options(loadstone.Options):
            factor: float = -1

        def predict(self, batch):
            return {"scores": batch["x"] * self.options.factor}

    return Scaled


def plugin_instance():
    kind = plugin_class()
    return kind(kind.Options(factor=2))


def module():
    import torch

    layer = torch.nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.eye(2)
    # In training, this would drop every input.
    return torch.nn.Sequential(torch.nn.Dropout(1), layer)


def estimator():
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier().fit(X, X.argmax(1))


def dataset_instance():
    class Rows(loadstone.Dataset):
        metrics = ("top1",)

        def __len__(self):
            return 4

        def sample(self, index):
            return {"x": X[index : index + 1]}

        def score(self, replies, folder):
            hits = [np.frombuffer(reply).argmax() == LABELS[index] for index, reply in sorted(replies)]
            return {"top1": loadstone.Mean(100 * hit for hit in hits)}

    return Rows(None)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (lambda: lambda batch: {"scores": batch["x"]}, lambda: (X, LABELS)),
        (lambda: lambda a, b: np.stack([a, b], 1), lambda: FRAME),
        (lambda: {"kind": plugin_class(), "factor": 3}, lambda: {"x": X, "label": LABELS}),
        pytest.param(plugin_instance, dataset_instance, marks=full),
        pytest.param(module, lambda: (X, LABELS), marks=full),
        pytest.param(estimator, lambda: FRAME, marks=full),
        pytest.param(
            lambda: lambda text: [int(each.startswith("é")) for each in text],
            lambda: {"path": pandas.DataFrame({"text": ["é", "b", "éa", "c"], "y": LABELS}), "labels": "y"},
            marks=full,
        ),
    ],
)
def test_a_programs_model_runs_on_its_data(model, data):
    (result,) = loadstone.run({"model": model(), "dataset": data(), "mode": "accuracy"}).results
    assert result.accuracy["top1"] == 75, result.reasons or result.warnings


@full
def test_a_function_runs_on_a_local_node():
    overrides = {"dataset": (X, LABELS), "nodes.local": 1}
    (result,) = loadstone.run(lambda x: x, overrides=overrides, mode="accuracy").results
    assert result.accuracy["top1"] == 75 and result.nodes


def test_a_kind_may_name_a_module(monkeypatch):
    Path("team").mkdir()
    Path("team/models.py").write_text(
        "import loadstone\nclass Echo(loadstone.Model):\n def predict(self, batch): return batch"
    )
    assert (
        cli("run", "synthetic", "--set=model=team.models:Echo", "--scenario=Offline", "--mode=accuracy").returncode == 0
    )
    assert "No module named 'other'" in cli("run", "synthetic", "--set=model=other.models:Echo").stderr


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model": lambda x, lock=threading.Lock(): x}, "cannot be handed to the process"),  # noqa: B008
        ({"model": X}, "is no model"),
        ({"model": abs, "dataset": {1, 2}}, "this set cannot be used"),
        ({"model": abs, "dataset": [[1], [1, 2]]}, "this list cannot be used"),
    ],
)
def test_an_object_that_cannot_serve_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        loadstone.run(config)


def test_a_released_result_loads_as_frames():
    summary = loadstone.load(FORMAT_1)
    timed, frame = summary.results[1], summary.results[1].to_pandas()
    assert summary.to_pandas()["latency_ms.p90"][1] == timed.latency_ms["p90"]
    with np.load(FORMAT_1 / "SingleStream/performance/queries.npz") as records:
        assert frame["latency_ms"].tolist() == ((records["done"] - records["issued"]) / 1e6).tolist()
    assert set(frame["status"]) == {"ok"} and frame["node"].isna().all()
    assert timed == loadstone.Result.model_validate_json((timed.folder / "result.json").read_text())


def test_the_manuals_notebook_runs_in_a_kernel(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    cells = [block.partition("```")[0] for block in (ROOT / "docs/python.md").read_text().split("```python\n")[1:]]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, timeout=240, kernel_name="python3").execute()
    shown = [output["data"]["text/html"] for cell in notebook.cells for output in cell.outputs if "data" in output]
    assert "scored top1 100" in shown[0] and "latency_ms.p90" in shown[1] and "latency_ms" in shown[2]
