"""Checks that a new task needs no change to a runtime, and a new runtime none to a task."""

import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from loadstone import InputError, Placement
from loadstone_suts.runtimes import choice
from loadstone_suts.runtimes.network import Head, Network, Probes, Settings
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import Task
from loadstone_suts.tasks.detector import Detector
from loadstone_suts.tasks.speech import Speech

IDS = np.random.default_rng(0).integers(0, 50, (3, 9))


class TextClassifier(Task):
    head = Head("classifier", "AutoModelForSequenceClassification", ("ForSequenceClassification",), "any")

    def network(self):
        return Network(
            cache_name="text",
            checkpoint=self.checkpoint,
            head=self.head,
            outputs=("logits",),
            free_axes={0: "batch", 1: "tokens"},
            probes=lambda: Probes({"input_ids": IDS[:2, :5]}, {"input_ids": IDS}),
            disagreement=poor_correlation,
        )

    def predictor(self, forward):
        return lambda batch: {"scores": forward({"input_ids": batch["ids"]})["logits"]}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny classifier")
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(intermediate_size=16, num_labels=6, initializer_range=0.2, **sizes)
    module = transformers.BertForSequenceClassification(config).eval()
    module.save_pretrained(folder)
    return folder, module(torch.tensor(IDS)).logits.detach().numpy()


def scores(task, folder, **options):
    model = task(task.Options(name=folder, device="cpu", **options))
    model.resources()
    model.load()
    return model.instance(Placement("cpu", 1, 1))({"ids": IDS})["scores"]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"runtime": "torch"}, 1e-5),
        ({"runtime": "onnx"}, 1e-5),
        # Left to itself, OpenVINO would take bf16 on a CPU that has it, and be a thousand times further off.
        ({"runtime": "openvino"}, 1e-5),
        ({"provider": "cpu"}, 1e-5),
        ({"precision": "int8"}, 0.1),
        ({"precision": "bf16"}, 0.1),
        pytest.param({"compile": True}, 1e-4, marks=pytest.mark.full),
    ],
)
def test_a_new_task_runs_on_every_runtime(tiny, options, tolerance):
    np.testing.assert_allclose(scores(TextClassifier, tiny[0], **options), tiny[1], atol=tolerance)


@pytest.mark.parametrize(("precision", "remedy"), [("fp32", "runtime: torch"), ("int8", "precision: fp32")])
def test_a_conversion_that_fails_the_tasks_check_is_refused_every_time(tiny, precision, remedy):
    class Strict(TextClassifier):
        def network(self):
            def disagreement(checked, expected, actual):
                return "too far" if checked == precision else None

            return replace(super().network(), cache_name="strict", disagreement=disagreement)

    for _ in range(2):
        with pytest.raises(InputError, match=f"in {precision} does not agree with the original: too far.*{remedy}"):
            scores(Strict, tiny[0], runtime="onnx", precision=precision)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"provider": "Azure"}, "AzureExecutionProvider took none of the model's operators"),
        ({"provider": "TensorRT"}, "this build of ONNX Runtime has only .*CPUExecutionProvider"),
        ({"provider": "cpu", "runtime": "torch"}, "model.provider is for ONNX Runtime"),
        ({"provider": "cpu", "compile": True}, "model.compile is for PyTorch"),
        ({"runtime": "openvino", "precision": "int8"}, "needs data to calibrate on"),
    ],
)
def test_a_runtime_that_would_not_really_run_is_refused(tiny, options, words):
    with pytest.raises(InputError, match=words):
        scores(TextClassifier, tiny[0], **options)


@pytest.mark.parametrize("task", [Speech, Detector])
def test_int8_is_refused_where_it_ruins_the_score(task):
    with pytest.raises(InputError, match="int8, which ruins"):
        task(task.Options(name=".", precision="int8")).resources()


def test_auto_measures_once_and_passes_over_the_absent_and_the_unable(tiny, monkeypatch):
    loaded = []

    def added(name, number, seconds, **fields):
        def load(network, settings):
            loaded.append(name)
            if seconds is None:
                raise InputError("it cannot")

            def forward(batch):
                time.sleep(seconds)
                return dict.fromkeys(network.outputs, batch["input_ids"] + number)

            return lambda placement: forward

        monkeypatch.setitem(sys.modules, f"loadstone_suts.runtimes.{name}", SimpleNamespace(load=load))
        return choice.Runtime(name, name, name, ("fp32",), on_gpus=False, **fields)

    absent = added("absent", 3, 0, libraries=("not_installed",))
    monkeypatch.setattr(
        choice, "RUNTIMES", [added("slow", 1, 0.2), added("unable", 0, None), added("fast", 2, 0), absent]
    )
    for _ in range(2):
        np.testing.assert_array_equal(scores(TextClassifier, tiny[0]), IDS + 2)
    assert loaded == ["slow", "unable", "fast", "fast", "fast"]


@pytest.mark.parametrize(
    ("runtime", "precision", "expected"),
    [
        ("auto", "fp32", (["torch"], ("cuda:0",))),
        ("auto", "bf16", (["torch"], ("cuda:0",))),
        ("auto", "int8", (["onnx", "openvino"], ("cpu",))),
        ("onnx", "fp32", (["onnx"], ("cpu",))),
    ],
)
def test_auto_takes_the_gpus_where_the_runtime_and_precision_allow(monkeypatch, runtime, precision, expected):
    monkeypatch.setattr(choice, "find_devices", lambda device: ("cuda:0",))
    suitable, settings = choice.suitable_runtimes(runtime, "auto", Settings(precision))
    assert ([each.name for each in suitable], settings.devices) == expected


def test_no_task_names_a_runtime_and_no_runtime_a_task():
    runtimes = Path(choice.__file__).parent
    tasks = [file for folder in ("tasks", "bert", "image") for file in (runtimes.parent / folder).glob("*.py")]
    for file in tasks:
        # The base class's help texts say which runtime an option is for.
        assert file.name == "base.py" or not re.search(r"(?i)(?<!mlperf-py)torch|onnx|openvino", file.read_text()), file
    for file in runtimes.glob("*.py"):
        assert not re.search(r"(?i)\bbert\b|whisper|detr|embedder|reranker|suts\.tasks", file.read_text()), file
