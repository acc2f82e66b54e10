import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from loadstone import Checkpoint, Description, InputError, WordPiece
from loadstone_datasets.squad.answers import trim
from loadstone_datasets.squad.dataset import SAMPLE, Squad, SquadOptions
from loadstone_datasets.squad.metrics import score_answers
from loadstone_datasets.squad.questions import Question, read_questions
from support.runs import DISTILBERT


def squad(tokenizer=DISTILBERT, **options):
    dataset = Squad(SquadOptions(tokenizer=tokenizer, **options))
    dataset.open(Description(name="any"))
    return dataset


def write(context, answer="x", name="set.json", encoding="utf-8"):
    qas = [{"id": "q", "question": "What?", "answers": [{"text": answer}]}]
    text = json.dumps({"data": [{"paragraphs": [{"context": context, "qas": qas}]}]}, ensure_ascii=False)
    Path(name).write_text(text, encoding)
    return name


def test_the_dev_set_gives_mlperfs_features(real_data):
    dataset = squad(path=real_data / "squad/dev-v1.1.json")
    assert len(dataset) == 10833
    digests = {
        name: hashlib.sha256(b"".join(dataset.sample(index)[name].astype("<i4").tobytes() for index in range(10833)))
        for name in ("input_ids", "segment_ids", "input_mask")
    }
    assert [digest.hexdigest() for digest in digests.values()] == [
        "b75291371c078f3114d60dfd077a761037b5869761c0414a49cdc7e8b051605c",
        "e3923a65eeb01663acb1500587984717b638ff0148421191b79eec1042d4ef87",
        "9634bbdf85592ffd5aab26166a5ec089638e9641bd30cb4e3116faaecd394cee",
    ]


def test_the_metrics_match_an_independent_scorer(real_data):
    expected = json.loads((real_data / "expected/squad-every53.distilbert-uncased.json").read_text())
    scores = score_answers(read_questions(real_data / "squad/dev-every53.json"), expected)
    assert scores == {"exact_match": 74.5, "f1": pytest.approx(82.495, abs=0.001)}


def test_the_metrics_by_arithmetic():
    question = Question("q", "", (), ("the red fox", "a fox, red and quick"))
    assert score_answers([question], {"q": "Red  Fox!"}) == {"f1": 100, "exact_match": 100}
    assert score_answers([question], {"q": "quick brown fox"}) == {"f1": pytest.approx(400 / 7), "exact_match": 0}


def test_v2_is_refused_by_name(real_data):
    with pytest.raises(InputError, match=r"SQuAD v2\.0"):
        squad(path=real_data / "squad/dev-v2.0-sample.json")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"data": [', r"set\.json:1:11: not valid JSON"),
        (b"[]", "the top level: should be an object"),
        (b'{"data": []}', "holds no questions"),
        (b'{"data": [{"paragraphs": [{"qas": []}]}]}', r"data\.0\.paragraphs\.0\.context: field required"),
        (b"\x1f\x8b\x08\xff\xfe", "Unpack it"),
    ],
)
def test_a_bad_file_is_refused(content, expected):
    Path("set.json").write_bytes(content)
    with pytest.raises(InputError, match=expected):
        squad(path="set.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_names_do_not_change_the_data(encoding):
    other = write("un café", name="año 2.json", encoding=encoding)
    assert squad(path=other).fingerprint() == squad(path=write("un café")).fingerprint()


def test_the_cache_follows_content_and_tokenizer_not_the_path():
    def ids(context, **options):
        return squad(path=write(context), **options).sample(0)["input_ids"].tolist()

    assert ids("Paris") == ids("paris") != ids("rome")
    assert ids("Paris") != ids("Paris", tokenizer="distilbert/distilbert-base-cased-distilled-squad")


def test_a_limit_is_an_even_spread():
    squad(limit=4).score(iter([]), Path())
    every = [question.id for question in read_questions(SAMPLE)]
    assert list(json.loads(Path("predictions.json").read_text())) == every[::15]


def test_a_reply_is_interleaved_float32_and_a_misshapen_one_is_refused():
    dataset, start = squad(), np.arange(384.0)[None]
    reply = dataset.reply(0, {"start_logits": start, "end_logits": -start})
    assert (len(reply), np.frombuffer(reply, "<f4")[2:6].tolist()) == (3072, [1, -1, 2, -2])
    for outputs in ({"start_logits": start[:, :9], "end_logits": start[:, :9]}, {"y": start}, {"a": start, "b": start}):
        with pytest.raises(InputError):
            dataset.reply(0, outputs)


def test_an_answer_must_start_in_the_window_that_gives_it_most_context():
    dataset = squad(path=write(" ".join(["one"] * 370 + ["two", "three"] + ["one"] * 128)))
    assert len(dataset) == 2

    def answer(*peaks):
        """Each peak is a window, a word of the context and a logit. The question takes four positions."""
        logits = np.zeros((2, 384, 2), "<f4")
        for window, word, logit in peaks:
            logits[window, 4 + word - 128 * window] = logit
        dataset.score(iter([(window, logits[window].tobytes()) for window in (1, 0)]), Path())
        return json.loads(Path("predictions.json").read_text())["q"]

    assert answer((0, 370, 9), (1, 371, 5)) == "three"
    assert answer((0, 10, 9), (1, 371, 5)) == "one"


@pytest.mark.parametrize(
    ("original", "predicted", "expected"),
    [
        ("Zürich's lake,", "zurich", "Zürich"),
        ("($5,000)", "$ 5 , 000", "$5,000"),
        ("running", "ning", "ning"),
        ("☃ man.", "[UNK] man", "☃ man."),
    ],
)
def test_answers_are_trimmed_to_the_predicted_characters(original, predicted, expected):
    assert trim(original, predicted, WordPiece.read(Checkpoint(DISTILBERT))) == expected


@pytest.mark.parametrize("name", ["lines.json", "one.jsonl", "list.json", "flat.parquet", "flat.csv"])
def test_the_flat_layout_gives_the_same_questions(name):
    expected = [
        Question("01", "When?", ("In", "1871,", "or", "so."), ("1871",)),
        Question("2", "Who?", ("Ann",), ("Ann",)),
    ]
    expected = expected[:1] if name == "one.jsonl" else expected
    rows = [
        {"id": each.id, "context": " ".join(each.context), "question": each.text, "answers": {"text": each.answers}}
        for each in expected
    ]
    if name == "flat.parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), name)
    elif name == "flat.csv":
        Path(name).write_text('id,question,context,answer\n01,When?,"In 1871, or so.",1871\n2,Who?,Ann,Ann\n')
    else:
        Path(name).write_text(json.dumps(rows) if name == "list.json" else "\n".join(map(json.dumps, rows)))
    assert read_questions(Path(name)) == expected


def test_a_flat_row_without_a_question_is_named():
    row = {"id": "a", "context": "c", "question": "q", "answers": {"text": ["c"]}}
    Path("q.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'question': None})}")
    with pytest.raises(InputError, match=r"q\.jsonl:2: not in SQuAD's flat layout: question"):
        read_questions(Path("q.jsonl"))
