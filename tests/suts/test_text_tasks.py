"""The tasks on text give what plain transformers gives for each text alone."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import loadstone
from loadstone import InputError
from loadstone.worker.agreement import _mean_cosine
from loadstone_suts.tasks.embedder import Embedder
from loadstone_suts.tasks.reranker import Reranker
from loadstone_suts.tasks.text import similar_lengths
from loadstone_suts.tasks.text_classifier import TextClassifier
from loadstone_suts.tasks.token_classifier import TokenClassifier
from support.runs import ROOT, read_json
from support.tiny_checkpoints import TEXTS, opened, text_checkpoint

FAMILIES = ["Bert", "Roberta"]
LONG = " ".join(TEXTS * 9)


def column(texts):
    return np.array([text.encode() for text in texts], object)


def plain(module, tokenizer, *texts):
    return module(**tokenizer(*texts, truncation=True, max_length=64, return_tensors="pt"))


@given(st.lists(st.integers(1, 300), max_size=40), st.integers(1, 600), st.integers(0, 50))
def test_each_row_is_in_one_group_and_groups_keep_their_limits(lengths, most_tokens, most_padding):
    groups = list(similar_lengths(lengths, most_tokens, most_padding))
    assert sorted(row for group in groups for row in group) == list(range(len(lengths)))
    for group in groups:
        padded = len(group) * max(lengths[row] for row in group)
        assert len(group) == 1 or (
            padded <= most_tokens and padded - sum(lengths[row] for row in group) <= most_padding
        )


@pytest.mark.parametrize(("family", "runtime"), [("Bert", "onnx"), ("Roberta", "torch")])
def test_a_classifier_ranks_texts_and_pairs_and_cuts_long_ones(family, runtime):
    module, tokenizer = text_checkpoint("model", family, "ForSequenceClassification", num_labels=3)
    predict, texts = opened(TextClassifier, "model", runtime=runtime), [*TEXTS, LONG]
    for batch in ({"text": texts}, {"text": texts, "text_pair": texts[::-1]}):
        expected = torch.cat([plain(module, tokenizer, *row).logits for row in zip(*batch.values(), strict=True)])
        best = expected.sort(descending=True)
        outputs = predict({name: column(values) for name, values in batch.items()})
        np.testing.assert_allclose(outputs["scores"], best.values, atol=1e-4)
        np.testing.assert_array_equal(outputs["classes"], best.indices)


def test_a_decoder_with_no_padding_id_classifies_each_text_alone():
    _, tokenizer = text_checkpoint("model", "Roberta", "Model")
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_positions=64, n_embd=16, n_layer=1, n_head=2)
    module = transformers.GPT2ForSequenceClassification(config).eval().requires_grad_(False)
    module.save_pretrained("model")
    expected = torch.cat([plain(module, tokenizer, text).logits for text in TEXTS]).sort(descending=True).values
    np.testing.assert_allclose(
        opened(TextClassifier, "model", runtime="torch")({"text": column(TEXTS)})["scores"], expected, atol=1e-4
    )


def test_an_embedder_takes_the_encoder_of_t5():
    _, tokenizer = text_checkpoint("model", "Roberta", "Model")
    config = transformers.T5Config(vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    module = transformers.T5EncoderModel(config).eval().requires_grad_(False)
    module.save_pretrained("model")
    expected = [plain(module, tokenizer, text).last_hidden_state[0].mean(0) for text in TEXTS]
    embeddings = opened(Embedder, "model", runtime="torch")({"text": column(TEXTS)})["embedding"]
    np.testing.assert_allclose(embeddings, torch.stack(expected), atol=1e-4)


def test_a_shared_offset_does_not_make_a_rerankers_scores_agree():
    plain_scores = np.random.default_rng(0).normal(-10, 1, (200, 1))
    assert _mean_cosine(zip(plain_scores, plain_scores, strict=True)) == pytest.approx(1)
    assert abs(_mean_cosine(zip(plain_scores[::-1], plain_scores, strict=True))) < 0.3


def test_a_reranker_gives_one_logit_and_refuses_a_classifier():
    module, tokenizer = text_checkpoint("model", "Bert", "ForSequenceClassification", num_labels=1)
    scores = opened(Reranker, "model", runtime="torch")({"text": column(TEXTS), "text_pair": column(TEXTS[::-1])})
    expected = [plain(module, tokenizer, *pair).logits.item() for pair in zip(TEXTS, TEXTS[::-1], strict=True)]
    np.testing.assert_allclose(scores["score"], expected, atol=1e-4)
    text_checkpoint("three", "Bert", "ForSequenceClassification", num_labels=3)
    with pytest.raises(InputError, match=r"gives 3 scores.*text-classifier"):
        opened(Reranker, "three")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_word_takes_its_first_pieces_tag_and_a_lost_word_none(family):
    names = {number: f"B-{number}" for number in range(7)}
    module, tokenizer = text_checkpoint("model", family, "ForTokenClassification", id2label=names)
    words = ["Unheard-of", "ferries", "leave", "Oban"]
    pieces = [tokenizer(f" {word}", add_special_tokens=False).input_ids for word in words]
    ids = [tokenizer.cls_token_id, *(piece for word in pieces for piece in word), tokenizer.sep_token_id]
    chosen = module(torch.tensor([ids])).logits[0].argmax(1)
    expected = [names[chosen[start].item()] for start in np.cumsum([1, *map(len, pieces[:-1])])]
    short, long, empty = opened(TokenClassifier, "model", runtime="torch")(
        {"text": column([" ".join(words), LONG, ""])}
    )["tags"]
    assert short.decode().split() == expected and len(pieces[0]) > 1 and empty == b""
    assert len(long.split()) == len(LONG.split()) and long.startswith(b"B-") and long.endswith(b" O O")


def write_modules(pooling, *later):
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{number}_{kind}"}
        for number, kind in enumerate(kinds)
    ]
    Path("model/modules.json").write_text(json.dumps(modules))
    Path("model/1_Pooling").mkdir()
    Path("model/1_Pooling/config.json").write_text(json.dumps(pooling))


@pytest.mark.parametrize(
    ("pooling", "later", "expected"),
    [
        (None, [], lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, ["Normalize"], lambda states: states[0] / states[0].norm()),
        ({"pooling_mode": "lasttoken"}, [], lambda states: states[-1]),
    ],
)
def test_an_embedder_pools_as_its_checkpoint_says(pooling, later, expected):
    module, tokenizer = text_checkpoint("model", "Bert", "ForMaskedLM")
    if pooling:
        write_modules(pooling, *later)
    embeddings = opened(Embedder, "model", runtime="torch")({"text": column(TEXTS)})["embedding"]
    wanted = [expected(plain(module.bert, tokenizer, text).last_hidden_state[0]) for text in TEXTS]
    np.testing.assert_allclose(embeddings, torch.stack(wanted), atol=1e-4)
    assert bool(Embedder(Embedder.Options(name="model")).describe().caveats) == (pooling is None)


def test_an_embedder_refuses_a_step_that_it_would_leave_out():
    text_checkpoint("model", "Bert", "Model")
    write_modules({"pooling_mode": "mean"}, "LayerNorm")
    with pytest.raises(InputError, match=r"has the modules .*LayerNorm"):
        opened(Embedder, "model")


@pytest.mark.full
def test_an_embedder_with_every_step_matches_sentence_transformers():
    packages = ROOT / ".peers/sentence-transformers/packages"
    if not packages.is_dir():
        pytest.skip("sentence-transformers is not installed")
    text_checkpoint("encoder", "Roberta", "Model")
    code = f"""
import sys; sys.path.append({str(packages)!r})
import numpy
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
steps = [modules.Transformer("encoder"), modules.Pooling(16, modes), modules.Dense(96, 5), modules.Normalize()]
model = SentenceTransformer(modules=steps, prompts={{"query": "Find: "}}, default_prompt_name="query")
model.max_seq_length = 12
model.save("model", create_model_card=False)
numpy.save("expected.npy", model.encode({TEXTS!r}))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    embeddings = opened(Embedder, "model", runtime="onnx")({"text": column(TEXTS)})["embedding"]
    np.testing.assert_allclose(embeddings, np.load("expected.npy"), atol=1e-4)
    model = Embedder(Embedder.Options(name=Path("model").absolute(), runtime="onnx"))
    model.resources()
    before = model.fingerprint()
    Path("model/2_Dense/model.safetensors").write_bytes(b"other weights")
    assert model.fingerprint() != before


def test_a_folder_and_a_table_give_speed_and_quality_and_count_what_was_cut():
    names = {0: "POSITIVE", 1: "NEGATIVE"}
    module, tokenizer = text_checkpoint("my.model", "Bert", "ForSequenceClassification", id2label=names)
    texts = [*TEXTS, LONG]
    labels = [plain(module, tokenizer, text).logits.argmax().item() for text in texts]
    labels[0] = 1 - labels[0]
    rows = [
        f'{row},"{text}",note,{names[label].lower()}'
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    Path("reviews.csv").write_text("\n".join(["id,sentence,source,label", *rows]))
    overrides = {"dataset.path": "reviews.csv", "model.runtime": "torch"}
    summary = loadstone.run("my.model", overrides=overrides, duration="100ms")
    accuracy, performance = summary.results
    assert accuracy.accuracy["top1"] == 80 and performance.valid and summary.folder.name.startswith("my.model-")
    assert any("1 sample(s) are cut short" in text and "reviews.csv:6" in text for text in accuracy.warnings)


@pytest.mark.full
def test_an_embedder_without_labels_is_scored_by_its_cosine_to_fp32():
    module, tokenizer = text_checkpoint("model", "Bert", "Model")
    Path("texts.csv").write_text("\n".join(["text", *(f'"{text}"' for text in TEXTS)]))
    overrides = {"dataset.path": "texts.csv", "model.precision": "int8"}
    (result,) = loadstone.run("model", overrides=overrides, mode="accuracy", out="out").results
    logged = read_json("out/Offline/accuracy/mlperf_log_accuracy.json")
    cosines = [
        torch.cosine_similarity(
            torch.tensor(np.frombuffer(bytes.fromhex(entry["data"]), "<f4")),
            plain(module, tokenizer, TEXTS[entry["qsl_idx"]]).last_hidden_state[0].mean(0),
            dim=0,
        )
        for entry in logged
    ]
    assert result.accuracy["agreement"] == pytest.approx(100 * np.mean(cosines), abs=1e-4)
    assert result.accuracy["agreement"] < 99.9999


def test_questions_are_answered_with_a_tokenizer_that_is_not_wordpiece():
    module, tokenizer = text_checkpoint("model", "Roberta", "ForQuestionAnswering", positions=384)
    context, question = f"{TEXTS[3]} {TEXTS[0]}", "Who met the mayor?"
    encoded = tokenizer(question, f" {context}", return_tensors="pt", return_offsets_mapping=True)
    offsets, result = encoded.pop("offset_mapping")[0], module(**encoded)
    inside = [place for place, part in enumerate(encoded.sequence_ids()) if part == 1]
    spans = [(start, end) for start in inside for end in inside if 0 <= end - start < 30]
    start, end = max(spans, key=lambda span: result.start_logits[0, span[0]] + result.end_logits[0, span[1]])
    answer = f" {context}"[offsets[start, 0] : offsets[end, 1]].strip()
    asked = {"id": "q", "question": question, "answers": [{"text": answer, "answer_start": context.index(answer)}]}
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": [asked]}]}]}))
    loadstone.run(
        "model", overrides={"dataset.path": "squad.json", "model.runtime": "torch"}, mode="accuracy", out="out"
    )
    assert read_json("out/Offline/accuracy/predictions.json") == {"q": answer}
