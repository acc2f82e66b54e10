import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import loadstone
from loadstone import InputError, Placement
from loadstone_suts.bert.model import Bert
from seeded_models import write_vocabulary
from support.runs import DISTILBERT, SCENARIOS, needs_gpu, read_json
from support.tiny_checkpoints import text_checkpoint

CASED = "distilbert/distilbert-base-cased-distilled-squad"
LARGE = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"


def letters(text):
    return [letter for letter in text if letter.isalnum()]


def beside_expected(real_data, name, expected, scenario):
    """The result, and those of its answers that are not the expected ones."""
    overrides = {"model.name": name, "dataset.path": real_data / "squad/dev-every53.json"}
    summary = loadstone.run("bert-squad", scenarios=[scenario], mode="accuracy", overrides=overrides, out="out")
    assert summary.valid
    answers = read_json(f"out/{scenario}/accuracy/predictions.json")
    theirs = read_json(real_data / f"expected/squad-every53.{expected}.json")
    return summary.results[0], {key: answers[key] for key in theirs if letters(answers[key]) != letters(theirs[key])}


@pytest.mark.parametrize(
    ("name", "expected", "f1", "exact", "scenario"),
    [
        (DISTILBERT, "distilbert-uncased", 82.495, 74.5, "Offline"),
        *(
            pytest.param(DISTILBERT, "distilbert-uncased", 82.495, 74.5, scenario, marks=pytest.mark.full)
            for scenario in SCENARIOS[1:]
        ),
        pytest.param(CASED, "distilbert-cased", 88.026, 82.0, "Offline", marks=pytest.mark.full),
        # Unlike DistilBERT, it reads segment ids.
        pytest.param(LARGE, "bert-large", 94.676, 90.5, "Offline", marks=pytest.mark.full),
    ],
)
def test_accuracy_on_real_squad(real_data, name, expected, f1, exact, scenario):
    result, differing = beside_expected(real_data, name, expected, scenario)
    # Two near ties may fall the other way, and each is worth half a point.
    assert result.accuracy == pytest.approx({"f1": f1, "exact_match": exact, "coverage": 100}, abs=1)
    assert len(differing) <= 2


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A small BERT with segment ids and only a vocab.txt."""
    folder = tmp_path_factory.mktemp("tiny bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    network = transformers.BertForQuestionAnswering(transformers.BertConfig(initializer_range=0.2, **sizes)).eval()
    network.save_pretrained(folder)
    write_vocabulary(folder)
    return folder, network


def loaded(name, **options):
    model = Bert(Bert.Options(name=name, **{"device": "cpu", **options}))
    resources = model.resources()
    model.describe()
    model.load()
    return model, resources


def padded_batch(lengths=(40, 7, 23)):
    mask = (np.arange(64) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 9000, mask.shape)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": (np.arange(64) > 4) * mask}


@pytest.mark.parametrize(
    ("options", "runtime", "tolerance"),
    [
        ({"runtime": "onnx"}, "onnx", 1e-4),
        ({"runtime": "openvino"}, "openvino", 1e-4),
        ({"precision": "int8"}, "onnx", 0.5),
        ({"runtime": "torch"}, "torch", 1e-4),
        ({"precision": "fp16"}, "torch", 0.05),
        ({"runtime": "torch", "precision": "bf16"}, "torch", 0.3),
        pytest.param({"device": "cuda"}, "torch", 1e-3, marks=needs_gpu),
        pytest.param({"device": "cuda", "precision": "fp16"}, "torch", 0.05, marks=needs_gpu),
        pytest.param({"device": "cuda", "precision": "bf16"}, "torch", 0.3, marks=needs_gpu),
        pytest.param({"device": "cuda", "cuda_graphs": True}, "torch", 1e-3, marks=needs_gpu),
        pytest.param({"device": "cuda", "cuda_graphs": True, "precision": "fp16"}, "torch", 0.05, marks=needs_gpu),
    ],
)
def test_every_runtime_agrees_with_the_padded_original(tiny, options, runtime, tolerance):
    folder, network = tiny
    model, resources = loaded(folder, **options)
    assert resources.resolved["runtime"] == runtime
    batch = padded_batch()
    outputs = model.instance(Placement(resources.devices[0], 1, 1))(batch)
    with torch.no_grad():
        original = network(**{name: torch.tensor(array) for name, array in batch.items()})
    for name in ("start_logits", "end_logits"):
        expected = np.where(batch["attention_mask"], original[name].numpy(), -10000)
        np.testing.assert_allclose(outputs[name], expected, atol=tolerance, rtol=0)


def test_cuda_graphs_are_refused_on_a_cpu(tiny):
    with pytest.raises(InputError, match=r"cuda_graphs needs PyTorch on a GPU"):
        loaded(tiny[0], runtime="torch", cuda_graphs=True)


def test_padding_never_reaches_the_runtime(tiny):
    model, _ = loaded(tiny[0], runtime="torch")
    shapes = set()
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: shapes.add(inputs[0].shape[:2]) if isinstance(module, torch.nn.Linear) else None
    ):
        model.instance(Placement("cpu", 1, 1))(padded_batch((9, 21)))
    assert shapes == {(2, 21)}


def test_an_export_is_cached_by_content(tiny, caplog):
    def exports(folder):
        caplog.clear()
        with caplog.at_level("INFO", "loadstone"):
            loaded(folder)
        return "Exporting" in caplog.text

    loaded(tiny[0])
    assert not exports(shutil.copytree(tiny[0], "copy"))
    transformers.BertForQuestionAnswering(tiny[1].config).save_pretrained("copy")
    assert exports("copy")


def test_a_checkpoint_without_an_answer_head_is_refused(tiny):
    with pytest.raises(InputError, match="DistilBertForMaskedLM, with no trained answer head"):
        loaded("distilbert/distilbert-base-uncased")
    shutil.copytree(tiny[0], "headless")
    tiny[1].bert.save_pretrained("headless")
    shutil.copy(tiny[0] / "config.json", "headless")
    with pytest.raises(InputError, match=r"no trained answer head.*qa_outputs"):
        loaded("headless")


def test_a_damaged_tokenizer_is_refused(tiny):
    shutil.copytree(tiny[0], "roberta")
    Path("roberta/tokenizer.json").write_text(json.dumps({"model": {"type": "BPE", "vocab": {}}}))
    with pytest.raises(InputError, match="roberta has no WordPiece tokenizer"):
        loaded("roberta")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"runtime": "torch", "precision": "int8"}, "the torch runtime has fp32, fp16, bf16"),
        ({"runtime": "onnx", "precision": "fp16"}, "the onnx runtime has fp32, int8"),
        ({"device": "cuda", "precision": "int8"}, "run only on the CPU"),
    ],
)
def test_impossible_combinations_are_refused(options, expected):
    with pytest.raises(InputError, match=expected):
        loaded(DISTILBERT, **options)


def test_roberta_is_not_given_the_two_positions_that_it_cannot_use():
    text_checkpoint("roberta", "Roberta", "ForQuestionAnswering", positions=64)
    model = Bert(Bert.Options(name=Path("roberta").absolute()))
    model.check({name: np.ones((1, 64), np.int64) for name in ("input_ids", "attention_mask")})
    with pytest.raises(InputError, match="65"):
        model.check({name: np.ones((1, 65), np.int64) for name in ("input_ids", "attention_mask")})
