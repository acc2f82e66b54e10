"""A right answer scores as right however it travels, and one that cannot be read gets no score."""

import json
from pathlib import Path

import numpy as np
import pytest
from flask import Flask, request

import loadstone
from loadstone import Description, InputError, Metric, RunError, ServerOptions, Signature, Tensor
from loadstone.protocols.json_outputs import read_outputs
from loadstone.protocols.mlperf_json import MlperfJson
from loadstone.protocols.tfserving_rest import TfServingRest
from loadstone_datasets.files.jsonl import JsonLines
from loadstone_datasets.files.npz import Npz
from loadstone_datasets.squad.dataset import Squad
from loadstone_suts.ranking import rank
from support.runs import DISTILBERT, codes, plugin, synthetic
from support.servers import flask_server


def write_lines(*records):
    Path("d.jsonl").write_text("\n".join(map(json.dumps, records)))
    return {"kind": "jsonl", "path": "d.jsonl"}


def opened(*records, signature=None, **options):
    dataset = JsonLines(JsonLines.Options(path=write_lines(*records)["path"], **options))
    dataset.open(Description(name="m", signature=signature or Signature()))
    return dataset


def scores(dataset, answers):
    replies = [(index, dataset.reply(index, outputs)) for index, outputs in enumerate(answers)]
    return dataset.score(iter(replies), Path())


def http_scores(truths, bodies, **options):
    dataset = opened(*({"x": 1, "t": truth} for truth in truths), **options)
    return scores(dataset, [read_outputs(json.dumps(body).encode(), dataset.outputs, 1) for body in bodies])


def class_scores(labels, rows, **options):
    protocol = TfServingRest(ServerOptions(model="m"))
    dataset = opened(*({"x": 1, "label": label} for label in labels), **options)
    return scores(dataset, [protocol.decode({}, json.dumps({"predictions": [row]}).encode()) for row in rows])


@pytest.fixture
def echo():
    """An endpoint that answers with `x` as `y`, and the bodies that it was sent."""
    app, seen = Flask(__name__), []
    app.post("/")(lambda: seen.append(request.json) or {"y": request.json["x"], "took_ms": 1})
    with flask_server(app) as url:
        yield {"urls": url, "protocol": "http", "expect": {"key": "y"}, "max_in_flight": 1}, seen


def test_http_is_sent_text_and_scored_by_its_values(echo):
    nodes, seen = echo
    lines = [{"x": [number, 1.5], "prompt": "two\nlines\u00a0é", "t": [number % 3, 1.5]} for number in range(4)]
    dataset = write_lines(*lines) | {"expected": {"y": "t"}}
    (result,) = loadstone.run({"dataset": dataset, "nodes": nodes}, mode="accuracy").results
    assert (result.valid, result.accuracy["match"], result.accuracy_better) == (True, 75, {"match": "higher"})
    assert {"x": [3, 1.5], "prompt": "two\nlines\u00a0é"} in seen


@pytest.mark.full
def test_an_unreadable_reply_stops_an_accuracy_run_but_not_one_for_speed(echo):
    config = {"dataset": write_lines({"x": "cat", "label": 1}), "nodes": echo[0]}
    with pytest.raises(RunError, match="scored as numbers, but the reply has the text b'cat'"):
        loadstone.run(config, mode="accuracy")
    assert loadstone.run(config | {"scenarios": {"Offline": {"min_duration": "0s", "min_queries": 64}}}).valid


@pytest.mark.parametrize(
    ("truth", "body"),
    [
        ([0, 1.5], [0, 1.5]),
        ([0, 1.5], {"y": [[0, 1.5]], "took_ms": 3}),
        (7, {"result": {"y": 7, "model": "m"}}),
        (False, False),
        ("café", {"answer": "café"}),
        (["a", "b"], [{"y": "a", "p": 0.9}, {"y": "b", "p": 0.1}]),
        (2**53 + 1, 2**53 + 1),
        ([0, -np.inf], {"y": [0, -np.inf]}),
    ],
)
def test_http_matches(truth, body):
    assert http_scores([truth], [body], expected={"y": "t"}) == {"match": 100}


@pytest.mark.parametrize(
    ("labels", "bodies"),
    [([2, 0], [2, 1]), ([1, 0], [[0.1, 0.9], [0.2, 0.8]]), ([2, 0], ["2", "1"]), (["cat", "dog"], ["cat", "cow"])],
)
def test_http_classes(labels, bodies):
    assert http_scores(labels, bodies, labels="t") == {"top1": 50}


@pytest.mark.parametrize(
    ("truth", "body", "words"),
    [
        (1, {"a": 1, "b": 2}, "without 'y'"),
        ([1, 2], [1, None], "not an array"),
        (1, "cat", "scored as numbers"),
        ("cat", 1, "scored as text"),
    ],
)
def test_a_reply_of_another_kind_is_refused(truth, body, words):
    with pytest.raises(InputError, match=words):
        http_scores([truth], [body], expected={"y": "t"})


def test_answers_that_are_all_of_another_size_or_name_get_no_score(caplog):
    assert http_scores([[1, 2], [3, 4]], [[1, 2], [3]], expected={"y": "t"}) == {"match": 50}
    assert http_scores([[1, 2], [3, 4]], [[1], [3]], expected={"y": "t"}) == {}
    assert http_scores(["cat", "dog"], ["LABEL_0", "LABEL_1"], labels="t") == {}
    assert caplog.text.count("Nothing was scored") == 2


def test_class_names_are_compared_as_they_read(caplog):
    assert http_scores([" dog ", "cre\u0300me"], ["dog", "cr\u00e8me\n"], labels="t") == {"top1": 100}
    assert not caplog.text
    assert http_scores(["dog", "Dog"], ["dog", "dog"], labels="t") == {"top1": 50}
    assert "'dog' and 'Dog' count as two classes" in caplog.text


@pytest.mark.parametrize("key", ["label", "labels"])
def test_class_names_under_a_usual_key_are_kept_beside_a_signature(key):
    dataset = opened({"x": 1, key: "cat"}, signature=Signature(inputs={"x": Tensor()}))
    assert scores(dataset, [{"y": np.array([b"cat"], object)}]) == {"top1": 100}


def test_one_output_does_not_stand_in_for_two():
    with pytest.raises(InputError, match=r"bind\.outputs: \{b: NAME\}"):
        scores(opened({"x": 1, "t": 1, "u": 1}, expected={"a": "t", "b": "u"}), [{"a": np.ones(1)}])


@pytest.mark.parametrize(("truth", "answer"), [(["ab", "c"], ["a", "bc"]), ("cat", "Cat"), (2**53 + 1, 2**53)])
def test_a_near_answer_is_wrong(truth, answer):
    assert http_scores([truth], [answer], expected={"y": "t"}) == {"match": 0}


def test_expected_strings_match_beside_numbers():
    lines = [{"x": "cat", "t": "cat", "n": 0.1}, {"x": {"b64": "/w=="}, "t": {"b64": "/w=="}, "n": 2.5}]
    dataset = write_lines(*(line | {"m": line["n"]} for line in lines)) | {"expected": {"x": "t", "n": "m"}}
    (result,) = loadstone.run(synthetic(dataset=dataset, mode="accuracy")).results
    assert (result.valid, result.accuracy["match"]) == (True, 100)


def test_an_npz_sends_and_expects_strings():
    np.savez("d.npz", x=["cat", "é"], t=["cat", "dog"], class_names=["cat", "dog", "cow"])
    dataset = Npz(Npz.Options(path="d.npz", expected={"x": "t"}))
    dataset.open(Description(name="m"))
    assert {name: array.tolist() for name, array in dataset.sample(1).items()} == {"x": ["é".encode()]}
    assert scores(dataset, map(dataset.sample, range(2))) == {"match": 50}


def test_an_npz_may_list_its_classes_under_labels(caplog):
    np.savez("d.npz", x=[1, 2, 3], label=[0, 1, 1], labels=["cat", "dog"])
    dataset = Npz(Npz.Options(path="d.npz"))
    dataset.open(Description(name="m"))
    assert scores(dataset, [{"y": np.ones(1, int)}] * 2) == {"top1": 50}
    assert "'labels' holds text that lacks an entry for each sample" in caplog.text


def test_text_is_left_out_only_by_a_signature(caplog):
    line = {"prompt": "hello", "max_tokens": 5}
    body = MlperfJson(ServerOptions()).encode(opened(line).sample(0))[2]
    assert (json.loads(body), caplog.text) == ({"query": line}, "")
    assert list(opened(line, signature=Signature(inputs={"max_tokens": Tensor()})).sample(0)) == ["max_tokens"]
    assert "dataset.inputs: {prompt: {dtype: bytes}}" in caplog.text


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
        [[False, True, False], [False, False, True], [True, False, False]],
        # Votes, and probabilities. Only the last row shows that the others are no ids.
        [[3, 7, 0], [1, 0, 9], [8, 1, 1]],
        [[0, 2, 1], [0, 1, 2], [0.5, 0.3, 0.2]],
    ],
)
def test_whole_valued_scores_are_not_taken_for_ids(rows):
    assert class_scores([1, 2, 0], rows) == {"top1": 100}


def test_rows_that_could_be_either_are_pointed_out_and_the_config_decides(caplog):
    assert class_scores([7, 9], [[7, 1, 2], [9, -1, -1]]) == {"top1": 100} and not caplog.text
    assert class_scores([0, 1], [[0, 1], [1, 0]]) == {"top1": 100} and "dataset.class_output" in caplog.text
    one_hot = [[1, 0], [0, 1]]
    assert class_scores([0, 1], one_hot) == {}
    assert class_scores([0, 1], one_hot, class_output="scores") == {"top1": 100}
    assert class_scores([0, 1], one_hot, class_output="ids") == {"top1": 0}


def test_ids_that_are_written_as_floats(caplog):
    rows = [[7.0, 1.0], [9.0, 3.0]]
    assert class_scores([7, 9], rows) == {} and "class_output: ids" in caplog.text
    assert class_scores([7, 9], rows, class_output="ids") == {"top1": 100}
    with pytest.raises(InputError, match="is `ids`"):
        class_scores([7], [[0.5, 0.5]], class_output="ids")


def test_squad_does_not_answer_from_nan():
    dataset = Squad(Squad.Options(limit=1, tokenizer=DISTILBERT))
    dataset.open(Description(name="m"))
    with pytest.raises(InputError, match="logits of nan"):
        dataset.reply(0, {"logits": np.full((1, 384, 2), np.nan)})


@pytest.mark.parametrize(
    ("ceiling", "reasons"), [(11, []), pytest.param(9, ["accuracy_floor"], marks=pytest.mark.full)]
)
def test_a_floor_is_a_ceiling_where_lower_is_better(ceiling, reasons):
    config = synthetic(dataset=plugin("TenWrong"), mode="accuracy", accuracy={"error": ceiling})
    (result,) = loadstone.run(config).results
    assert (codes(result), result.valid) == (reasons, not reasons)
    assert all("at most 9" in reason.message for reason in result.reasons)


def test_a_metric_needs_a_known_direction():
    with pytest.raises(InputError, match="'error' has better='less'"):
        Metric("error", better="less")


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([[0.9], [0.4], [1], [0.3]], {}, "the probability of class 1"),
        ([[0.2], [-3.5], [4], [-0.1]], {}, "the logit of class 1"),
        ([[0.2], [0], [0.4], [0]], {"class_output": "logit"}, ""),
        ([[1.0], [0.0], [1.0], [0.0]], {}, ""),
    ],
)
def test_one_score_is_a_binary_classifiers(rows, options, words, caplog):
    assert class_scores([1, 0, 1, 1], rows, **options) == {"top1": 75}
    assert words in caplog.text and bool(words) == bool(caplog.text)


def test_one_score_cannot_tell_three_classes_apart(caplog):
    assert class_scores([0, 1, 2], [[0.1], [0.9], [2.1]]) == {} and "the labels include 2" in caplog.text


def test_one_score_is_ranked_only_as_a_known_logit():
    assert rank(np.array([[0.2], [-0.2]]), 5, 0, logits=True)["classes"].tolist() == [[1], [0]]
    with pytest.raises(InputError, match=r"Remove model\.top_k"):
        rank(np.array([[0.2], [0.9]]), 5, 0)


@pytest.mark.parametrize("shift", [-3, 2, 100])
def test_any_constant_shift_of_the_labels_gets_a_hint(shift, caplog):
    classes = [3, 4, 5, 6, 7]
    rows = np.eye(10)[classes].tolist()
    assert class_scores([*classes[:4], 0], rows)["top1"] == 80 and "label_offset" not in caplog.text
    class_scores([*(number + shift for number in classes[:4]), 0], rows)
    assert "would be 80" in caplog.text and f"model.label_offset: {shift}." in caplog.text


def test_ragged_expected_values_are_compared_end_to_end():
    dataset = opened(*[{"x": 1, "t": [[1, 2], [], [3]]}] * 2, expected={"y": "t"})
    assert scores(dataset, [{"y": np.array([[1, 2, 3]])}, {"y": np.array([[1, 3, 2]])}]) == {"match": 50}
