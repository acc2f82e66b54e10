"""The data sets for text, speech and detection read their files, and score answers that are already known."""

import io
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import soundfile

from loadstone import Description, InputError, Signature, Sound, Tensor
from loadstone_datasets.detection.coco import Coco
from loadstone_datasets.speech.librispeech import LibriSpeech
from loadstone_datasets.speech.word_errors import join_split_words
from loadstone_datasets.synthetic import Synthetic
from loadstone_datasets.table.dataset import Table
from loadstone_datasets.text.conll import Conll
from loadstone_datasets.text.entities import entities
from loadstone_datasets.text.sts import Sts
from support.runs import read_json

INPUTS = {"reranker": ["text", "text_pair"], "speech": ["audio"], "detector": ["image"]}


def opened(kind, task, labels=None, longest=None, **options):
    inputs = dict.fromkeys(INPUTS.get(task, ["text"]), Tensor(dtype="bytes"))
    dataset = kind(kind.Options(**options))
    dataset.warnings = []
    dataset.warn = dataset.warnings.append
    dataset.open(
        Description(name="m", signature=Signature(inputs=inputs), task=task, labels=labels or {}, longest=longest)
    )
    return dataset


def scored(dataset, outputs):
    return dataset.score(((index, dataset.reply(index, each)) for index, each in enumerate(outputs)), Path())


def text(name, value):
    return {name: np.array([value.encode()], object)}


def write_sound(name, seconds, rate=16_000, channels=1):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)
    soundfile.write(name, np.tile(tone[:, None], channels), rate)


def test_sts_gives_the_expected_score_from_the_expected_cosines(real_data):
    expected = read_json(real_data / "expected/stsb-test.minilm-l6.json")
    dataset = opened(Sts, "embedder", path=real_data / "stsb/sts-test.csv")
    # Of unequal lengths, so that a dot product would rank them otherwise.
    vectors = [
        {"embedding": np.array([[1 + each["index"], 0], [each["cosine"], np.sqrt(max(0, 1 - each["cosine"] ** 2))]])}
        for each in expected["samples"]
    ]
    assert len(dataset) == 1379
    assert scored(dataset, vectors)["spearman"] == pytest.approx(expected["score"]["spearman"], abs=0.01)


def test_sts_reads_glues_layout_and_a_spreadsheets_quoting_alike():
    Path("plain.csv").write_text(
        'g\tf\t2012\t1\t2.5\t"Stop, he said.\tA "b" c\ng\tf\t2012\t2\t1\tx\ty\tsource\tsource\n'
    )
    Path("saved.csv").write_text(
        'g\tf\t2012\t1\t2,5\t"""Stop, he said."\t"A ""b"" c"\r\ng\tf\t2012\t2\t1\tx\ty\r\n', "utf-16"
    )
    Path("glue.tsv").write_text('index\tsentence1\tsentence2\tscore\n0\t"Stop, he said.\tA "b" c\t2.5\n1\tx\ty\t1\n')
    datasets = [opened(Sts, "reranker", path=name) for name in ("plain.csv", "saved.csv", "glue.tsv")]
    assert len({dataset.fingerprint() for dataset in datasets}) == 1
    assert {name: array.tolist() for name, array in datasets[1].sample(0).items()} == {
        "text": [b'"Stop, he said.'],
        "text_pair": [b'A "b" c'],
    }


def test_conll_gives_the_expected_scores_from_the_expected_entities(real_data):
    expected = read_json(real_data / "expected/wikigold.bert-base-ner.json")
    outputs = []
    for sample in expected["samples"]:
        tags = ["O"] * sample["words"]
        for kind, start, stop in sample["predicted"]:
            tags[start:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - start - 1)]
        outputs.append(text("tags", " ".join(tags)))
    scores = scored(opened(Conll, "token-classifier", path=real_data / "ner/wikigold.conll.txt"), outputs)
    assert scores == pytest.approx({name: expected["score"][name] for name in ("f1", "precision", "recall")}, abs=1e-3)


@pytest.mark.parametrize(
    "tags", ["B-A I-A B-A O B-B", "I-A I-A B-A O I-B", "B-A E-A S-A O S-B", "B-A L-A U-A O U-B", "I-A E-A I-A O I-B"]
)
def test_every_scheme_of_tags_gives_the_same_entities(tags):
    assert entities(tags.split()) == {("A", 0, 2), ("A", 2, 3), ("B", 4, 5)}


def test_entities_of_other_names_are_not_scored_as_wrong():
    Path("a.conll").write_text("-DOCSTART- O\n\n# id 1\nAda NNP B-PERSON\n# SYM O\n")
    dataset = opened(Conll, "token-classifier", path="a.conll")
    assert dataset.sample(0)["text"].tolist() == [b"Ada #"]
    assert scored(dataset, [text("tags", "B-PER O")]) == {} and "['PER']" in dataset.warnings[0]
    with pytest.raises(InputError, match="2 words, but the reply has 1 tags"):
        dataset.reply(0, text("tags", "O"))


def test_librispeech_gives_the_expected_rate_from_the_expected_transcripts(real_data):
    expected = read_json(real_data / "expected/librispeech-test-clean.whisper-tiny.json")
    dataset = opened(LibriSpeech, "speech", path=real_data / "librispeech/test-clean")
    scores = scored(dataset, [text("transcript", sample["text"]) for sample in expected["samples"]])
    assert scores["wer"] == pytest.approx(100 * expected["score"]["errors"] / expected["score"]["words"])
    assert sum(dataset.audio_seconds) == pytest.approx(expected["score"]["seconds"], abs=0.01)
    assert np.frombuffer(dataset.reply(0, text("text", " A z'0, é$-")), "<i8").tolist() == [1, 0, 26, 27, 28, 0, 38, 41]


def test_words_are_joined_on_either_side_but_only_in_step():
    assert (
        join_split_words(["a", "to", "day", "nevertheless"], ["a", "today", "never", "the", "less"])
        == (["a", "today", "nevertheless"],) * 2
    )
    assert join_split_words(["x", "today"], ["to", "day"]) == (["x", "today"], ["to", "day"])


def test_a_manifest_leaves_out_what_mlperf_does():
    write_sound("a.wav", 1)
    entries = [
        {"transcript": words, "original_duration": seconds, "files": [{"fname": "a.wav", "speed": 1}]}
        for words, seconds in (("too long", 31), ("Good day", 1))
    ]
    Path("manifest.json").write_text(json.dumps(entries))
    dataset = opened(LibriSpeech, "speech", path="manifest.json")
    assert len(dataset) == 1 and scored(dataset, [text("transcript", "good night")])["wer"] == 50


def test_a_sound_at_another_rate_and_in_stereo_is_the_same_sound():
    write_sound("plain.wav", 1)
    write_sound("studio.flac", 1, rate=44_100, channels=2)
    plain, studio = (Sound(Path(name).read_bytes()).waveform(16_000) for name in ("plain.wav", "studio.flac"))
    np.testing.assert_allclose(studio[100:-100], plain[100:-100], atol=1e-3)


def test_a_table_of_sounds_counts_the_long_ones_and_scores_any_letters():
    write_sound("a.wav", 1)
    write_sound("b.flac", 3, rate=8000)
    Path("a.csv").write_text("speaker,path,sentence\nx,a.wav,Добрый день\ny,b.flac,the colour red\n")
    dataset = opened(Table, "speech", longest=2, path="a.csv")
    assert dataset.audio_seconds == [1, 2] and any("1 sound(s) are cut short" in each for each in dataset.warnings)
    assert scored(dataset, [text("transcript", "добрый вечер"), text("transcript", "The color red.")])["wer"] == 20


@pytest.mark.parametrize("damage", ["empty", "no frames", "cut", "text"])
@pytest.mark.parametrize("kind", [Table, LibriSpeech])
def test_a_bad_sound_is_named_before_timing(kind, damage):
    write_sound("good.flac", 1)
    write_sound("silent.wav", 0)
    whole = Path("good.flac").read_bytes()
    contents = {
        "empty": b"",
        "no frames": Path("silent.wav").read_bytes(),
        "cut": whole[: len(whole) // 2],
        "text": b"hello",
    }
    Path("bad.flac").write_bytes(contents[damage])
    Path("a.trans.txt").write_text("good A\nbad B\n")
    Path("a.csv").write_text("audio,text\ngood.flac,a\nbad.flac,b\n")
    with pytest.raises(InputError, match=r"bad\.flac: the sound .*Replace it"):
        opened(kind, "speech", path="a.csv" if kind is Table else ".")


def test_coco_gives_the_expected_scores_from_the_expected_boxes(real_data):
    expected = read_json(real_data / "expected/coco-val2017.detr-resnet50.json")
    dataset = opened(Coco, "detector", path=real_data / "coco/annotations/instances_val2017.json")
    outputs = []
    for sample in expected["samples"]:
        rows = np.array(sample["detections"])
        boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]])
        outputs.append({"boxes": boxes[None], "scores": rows[None, :, 1], "classes": rows[None, :, 0]})
    assert scored(dataset, outputs) == pytest.approx(
        {"map": expected["score"]["map"], "map50": expected["score"]["ap50"]}, abs=0.02
    )


@pytest.fixture
def instances():
    Path("pets").mkdir()
    PIL.Image.new("RGB", (200, 100)).save("pets/a.png")
    content = {
        "images": [{"id": "first", "file_name": "a.png", "width": 200, "height": 100}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 7, "name": "hot dog"}],
        "annotations": [{"id": 0, "image_id": "first", "category_id": 7, "bbox": [20, 30, 80, 40]}],
    }
    Path("pets.json").write_text(json.dumps(content))
    return "pets.json"


def box(corners, kind):
    return {"boxes": np.array([[corners]]), "scores": np.array([[0.5]]), "classes": np.array([[kind]])}


@pytest.mark.parametrize(
    ("labels", "kind", "assumes"),
    [({0: "Hot_dog", 1: "cat"}, 0, False), ({0: "cat", 1: "sausage"}, 1, True), ({}, 7, True), ({}, "hot dog", True)],
)
def test_a_models_classes_become_the_files_categories(instances, labels, kind, assumes):
    dataset = opened(Coco, "detector", labels, path=instances)
    reply = np.frombuffer(dataset.reply(0, box([20, 30, 100, 70], kind)), "<f4")
    assert reply == pytest.approx([0, 0.3, 0.1, 0.7, 0.5, 0.5, 7]) and bool(dataset.warnings) == assumes
    assert scored(dataset, [box([20, 30, 100, 70], kind)])["map"] == pytest.approx(100)


def test_no_boxes_score_nothing_found_and_fractions_are_not_scored(instances):
    dataset = opened(Coco, "detector", path=instances)
    assert scored(dataset, [dict.fromkeys(dataset.outputs, np.zeros((1, 0)))])["map"] == 0
    assert scored(dataset, [box([0.1, 0.3, 0.5, 0.7], 7)]) == {} and "fractions" in dataset.warnings[-1]
    Path("pets/a.png").write_bytes(Path("pets/a.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"a\.png: the image cannot be decoded"):
        opened(Coco, "detector", path=instances)


@pytest.mark.parametrize(
    ("kind", "content", "words"),
    [
        (Sts, "a,b,1\n", r"file:1 has 1 tab-separated field"),
        (Sts, "g\tf\t1\t1\thigh\ta\tb\n", r"file:1: the score is 'high'"),
        (Sts, "g\tf\t1\t1\t2\ta\t \n", r"file:1: a sentence is empty"),
        (Conll, "Ada B-PER\nran\n", r"file:2: the line is 'ran'"),
        (Coco, '{"images": [{"id": 1}]}', r"At images\.0\.file_name"),
        (Coco, "images", "is not JSON"),
        (LibriSpeech, '{"a": 1}', "is not MLPerf's manifest"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(kind, content, words):
    Path("file").write_text(content)
    with pytest.raises(InputError, match=words):
        opened(kind, None, path="file")


def test_a_table_of_pairs_suits_an_embedder_and_a_reranker():
    Path("a.csv").write_text("sentence1,sentence2,score\na,b,1\nc,d,3\ne,f,2\n")
    embedded, ranked = (opened(Table, task, path="a.csv") for task in ("embedder", "reranker"))
    assert embedded.sample(1)["text"].tolist() == [b"c", b"d"] and ranked.sample(1)["text_pair"].tolist() == [b"d"]
    assert scored(ranked, [{"score": np.array([value])} for value in (1, 2, 3)]) == pytest.approx({"spearman": 50})
    assert scored(embedded, [{"embedding": np.array([[1, 0], [1, y]])} for y in (9, 0, 1)]) == pytest.approx(
        {"spearman": 100}
    )


def test_a_table_of_tagged_words_takes_lists_and_numbered_tags():
    Path("a.jsonl").write_text(json.dumps({"id": 1, "tokens": ["New York", "is", "big"], "ner_tags": [1, 0, 0]}))
    dataset = opened(Table, "token-classifier", path="a.jsonl", classes=["O", "B-LOC"])
    assert len(dataset.sample(0)["text"][0].split()) == 3
    assert scored(dataset, [text("tags", "B-LOC O B-LOC")]) == pytest.approx(
        {"f1": 200 / 3, "precision": 50, "recall": 100}
    )
    with pytest.raises(InputError, match=r"a\.jsonl:1.*dataset\.classes"):
        opened(Table, "token-classifier", path="a.jsonl")


def test_numbered_labels_follow_their_given_names_to_the_models_numbers():
    Path("a.csv").write_text("text,label\nsee figure.png,0\nfine,1\n")
    dataset = opened(Table, "text-classifier", {0: "GOOD", 1: "BAD"}, path="a.csv", classes=["bad", "good"])
    assert scored(dataset, [{"classes": np.array([ranks], np.int32)} for ranks in ([1, 0], [0, 1])]) == {"top1": 100}


@pytest.mark.parametrize(
    ("labels", "names", "top1"),
    [
        (["negative", "positive", "neutral"], ["NEGATIVE", "POSITIVE"], 200 / 3),
        (["contra", "neutral", "entailment"], ["contradiction", "neutral", "entailment"], None),
        ([-1, 1, 1], ["NEGATIVE", "POSITIVE"], None),
        ([1, 2, 2], ["1", "2"], 100),
    ],
)
def test_labels_that_are_not_the_models_are_missed_or_not_scored(labels, names, top1):
    Path("a.csv").write_text("text,label\n" + "".join(f"words,{label}\n" for label in labels))
    dataset = opened(Table, "text-classifier", dict(enumerate(names)), path="a.csv")
    scores = scored(dataset, [{"classes": np.array([ranks], np.int32)} for ranks in ([0, 1], [1, 0], [1, 0])])
    assert scores.get("top1") == top1 and bool(dataset.warnings) == (top1 != 100)


def test_a_detector_of_other_things_is_scored_only_once_its_classes_are_renamed(instances):
    labels, found = {0: "person", 1: "car", 7: "bus"}, [box([20, 30, 100, 70], 7)]
    assert scored(opened(Coco, "detector", labels, path=instances), found) == {}
    renamed = opened(Coco, "detector", labels, path=instances, classes=["cat", *"abcdef", "hot dog"])
    assert scored(renamed, found)["map"] == pytest.approx(100)
    PIL.Image.new("RGB", (100, 200)).save("pets/a.png")
    with pytest.raises(InputError, match=r"a\.png is 100 by 200.*EXIF"):
        opened(Coco, "detector", path=instances)


def test_another_scripts_marks_tell_its_words_apart():
    write_sound("a.wav", 1)
    Path("a.csv").write_text("audio,transcript\na.wav,मैं घर जा रहा हूँ\n")
    assert scored(opened(Table, "speech", path="a.csv"), [text("transcript", "में घर जो रही हैं।")])["wer"] == 80
    Path("a.trans.txt").write_text("a ПРИВЕТ OK\n")
    with pytest.raises(InputError, match="not in Latin letters"):
        opened(LibriSpeech, "speech", path=".")


def test_a_text_file_has_a_text_on_each_line():
    lines = ['Well, "no", he said.', "Two; three", "4"]
    Path("a.txt").write_text("\n\n".join(lines))
    dataset = opened(Table, "embedder", path="a.txt")
    assert [dataset.sample(index)["text"][0].decode() for index in range(len(dataset))] == lines


@pytest.mark.parametrize(
    ("task", "content", "words"),
    [
        ("speech", "audio,transcript\na.m4a,words\n", r"a\.m4a: the sound cannot be decoded"),
        ("token-classifier", "tokens,tags\n['Ann' 'ran'],B-PER O\n", "Write a list as JSON"),
        ("reranker", "text,label\nwords,1\n", r"model\.kind: text-classifier"),
    ],
)
def test_a_table_that_does_not_suit_the_task_is_refused(task, content, words):
    Path("a.m4a").write_bytes(bytes(64))
    Path("a.csv").write_text(content)
    with pytest.raises(InputError, match=words):
        opened(Table, task, path="a.csv")


def test_generated_inputs_suit_the_task():
    sounds = opened(Synthetic, "speech", count=3)
    lengths = [soundfile.info(io.BytesIO(sounds.sample(index)["audio"][0])).duration for index in range(3)]
    assert lengths == pytest.approx(sounds.audio_seconds)
    assert PIL.Image.open(io.BytesIO(opened(Synthetic, "detector").sample(0)["image"][0])).format == "JPEG"
    pairs = opened(Synthetic, "reranker")
    assert 45 < np.median([len(pairs.sample(index)["text_pair"][0].split()) for index in range(200)]) < 65


def test_a_reply_with_too_many_boxes_is_refused(instances):
    dataset = opened(Coco, "detector", path=instances)
    many = {name: np.repeat(array, 30_001, axis=1) for name, array in box([20, 30, 100, 70], 7).items()}
    with pytest.raises(InputError, match="30,001 boxes, and may have 30,000"):
        dataset.reply(0, many)
