"""Checks that a new task needs no change to a runtime, and a new runtime none to a task."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from loadstone import InputError, Placement
from loadstone_suts.runtimes import choice
from loadstone_suts.runtimes.network import Head, Network, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import Task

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
    ("options", "tolerance"), [({"runtime": "torch"}, 1e-5), ({"runtime": "onnx"}, 1e-5), ({"precision": "int8"}, 0.1)]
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
            scores(Strict, tiny[0], precision=precision)


def test_a_new_runtime_is_a_module_and_a_row(tiny, monkeypatch):
    def load(network, devices, precision):
        return lambda placement: lambda batch: dict.fromkeys(network.outputs, batch["input_ids"] + 1)

    monkeypatch.setitem(sys.modules, "loadstone_suts.runtimes.added", SimpleNamespace(load=load))
    added = choice.Runtime("added", "Added", "added", ("fp32",), on_gpus=False, automatic=True)
    unasked = replace(added, module="unasked", automatic=False)
    absent = replace(added, module="absent", libraries=("not_installed",))
    monkeypatch.setattr(choice, "RUNTIMES", [*choice.RUNTIMES, added, absent, unasked])
    np.testing.assert_array_equal(scores(TextClassifier, tiny[0]), IDS + 1)


@pytest.mark.parametrize(
    ("runtime", "precision", "expected"),
    [
        ("auto", "fp32", ("torch", ("cuda:0",))),
        ("auto", "bf16", ("torch", ("cuda:0",))),
        ("auto", "int8", ("onnx", ("cpu",))),
        ("onnx", "fp32", ("onnx", ("cpu",))),
    ],
)
def test_auto_takes_the_gpus_where_the_runtime_and_precision_allow(monkeypatch, runtime, precision, expected):
    monkeypatch.setattr(choice, "find_devices", lambda device: ("cuda:0",))
    chosen, devices = choice.choose_runtime(runtime, "auto", precision)
    assert (chosen.name, devices) == expected
