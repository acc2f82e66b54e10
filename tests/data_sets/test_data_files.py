import os
from pathlib import Path

import numpy as np
import pytest

import loadstone
from loadstone import Description, InputError, Signature, Tensor
from loadstone.sdk.binding import Bind
from loadstone.worker.library import Library
from loadstone_datasets.files.jsonl import JsonLines
from loadstone_datasets.files.npz import Npz
from loadstone_datasets.files.requests import Requests
from support.runs import cli, synthetic, write_config


def opened(kind, path, signature=None, **options):
    dataset = kind(kind.Options(path=path, **options))
    dataset.open(Description(name="m", signature=signature or Signature()))
    return dataset


def bound(text, encoding="utf-8", signature=None, **options):
    Path("d.jsonl").write_bytes(text.encode(encoding))
    dataset = opened(JsonLines, "d.jsonl", signature, **options)
    library = Library(dataset, Bind(), signature or Signature(), lambda sample: None)
    library.load(range(len(dataset)))
    return [
        {name: (array.dtype.name, array.tolist()) for name, array in sample.items()}
        for sample in library.samples.values()
    ]


CLEAN = '{"x": [1, 2], "n": 7, "on": true}\n{"x": [1, 2.5], "n": 8, "on": false}\n'


def test_types_come_from_the_signature_then_the_config_then_the_values():
    assert bound(CLEAN)[0] == {"x": ("float32", [[1, 2]]), "n": ("int64", [7]), "on": ("bool", [True])}
    assert bound(CLEAN, inputs={"x": {"dtype": "float16"}})[1]["x"] == ("float16", [[1, 2.5]])
    signature = Signature(inputs={"x": Tensor(shape=[1], dtype="float64")})
    assert bound('{"x": [0.1]}', signature=signature) == [{"x": ("float64", [[0.1]])}]


def test_a_line_may_already_have_an_item_axis():
    expected = [{"x": ("float32", [[1, 2], [3, 4]])}]
    assert bound('{"x": [[1, 2], [3, 4]]}', signature=Signature(inputs={"x": Tensor(shape=[2])})) == expected
    assert bound('{"x": [[1, 2], [3, 4]]}', inputs={"x": {"shape": [2], "dtype": "float32"}}) == expected


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        ("\r\n" + CLEAN.replace("\n", "\t\r\n \r\n"), "utf-8"),
        (CLEAN.strip(), "ascii"),
    ],
)
def test_files_as_people_save_them(text, encoding):
    assert bound(text, encoding) == bound(CLEAN)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"x": [[1], [2, 3]]}', "'x' is ragged"),
        ("{'x': open('evaluated', 'w')}", "not valid JSON"),
        ('{"y": [1]}', r"the keys are \['y'\], but the first line has \['x'\]"),
        ('{"x": [1, null]}', "Give numbers, booleans or strings"),
        ("[1]", "not an object"),
        ("[" * 100_000, "not valid JSON"),
        ('{"x": [300]}', "'x' holds 300, which int8 cannot hold"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(line, expected):
    with pytest.raises(InputError, match=rf"d\.jsonl:3: .*{expected}"):
        bound(f'{{"x": [1]}}\n\n{line}\n', inputs={"x": {"dtype": "int8"}})
    assert not Path("evaluated").exists()


def test_an_npz_counts_samples_on_axis_0_and_scores_its_labels():
    np.savez("d.npz", x=np.eye(6, dtype=">f4")[:4], label=[0, 1, 2, 5])
    dataset = opened(Npz, "d.npz")
    assert (len(dataset), list(dataset.sample(1)), dataset.sample(1)["x"].dtype) == (4, ["x"], np.float32)
    replies = [(index, dataset.reply(index, {"y": dataset.sample(index)["x"]})) for index in range(4)]
    assert dataset.score(iter(replies), Path()) == {"top1": 75, "top5": 75}


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": np.array([Trap()])}, "never unpickled"),
        ({"x": np.ones(3), "y": np.ones(4)}, "the same number of samples"),
        ({"x": np.array([1j])}, "not numbers"),
        ({"x": np.array(["caf\udce9"])}, "not valid Unicode"),
        (None, "not an npz archive"),
    ],
)
def test_a_bad_npz_is_refused(arrays, expected):
    np.savez("d.npz", **arrays) if arrays else Path("d.npz").write_text("x,y")
    with pytest.raises(InputError, match=expected):
        opened(Npz, "d.npz")
    assert not Path("unpickled").exists()


def test_whole_numbers_must_match_exactly_and_metadata_is_left_out():
    Path("d.jsonl").write_text('{"id": "17", "about": {"a": 1}, "x": [100000], "y": [100005]}')
    dataset = {"kind": "jsonl", "path": "d.jsonl", "expected": {"x": "y"}}
    (result,) = loadstone.run(synthetic(dataset=dataset, mode="accuracy")).results
    assert result.accuracy["match"] == 0


def test_a_quantised_classifiers_bytes_are_scores():
    np.savez("d.npz", x=np.array([[10, 210, 10]], np.uint8), label=[1], names=["cat"])
    (result,) = loadstone.run(synthetic(dataset={"kind": "npz", "path": "d.npz"}, mode="accuracy")).results
    assert result.accuracy["top1"] == 100


@pytest.mark.parametrize(("text", "count"), [('[\n{"x": 1},\n{"x": 2}\n]', 2), ('[{"x": 1}, {"x": 2}]', 1)])
def test_a_list_in_a_jsonl_file_is_one_request_only_on_one_line(text, count):
    Path("r.jsonl").write_text(text)
    assert len(opened(Requests, "r.jsonl")) == count


@pytest.mark.parametrize(
    ("name", "text"), [("r.jsonl", ',,\n{"x": 1}\n;\n{"x": 2}\n,'), ("r.json", '[{"x": 1}, {"x": 2}]\n,,\n')]
)
def test_a_spreadsheets_empty_rows_are_no_requests(name, text):
    Path(name).write_text(text)
    assert len(opened(Requests, name)) == 2


def test_a_comma_on_its_own_line_is_part_of_a_list_of_requests():
    Path("r.json").write_text('[\n{"x": 1}\n,\n{"x": 2}\n]')
    assert len(opened(Requests, "r.json")) == 2


def test_text_that_the_terminal_cannot_show_is_escaped():
    Path("d.jsonl").write_text('{"x": "caf\\u00e9", "t": "tea"}')
    config = synthetic(dataset={"kind": "jsonl", "path": "d.jsonl", "expected": {"x": "t"}}, mode="accuracy")
    done = cli("run", write_config(config), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and "'caf\\xe9' in place of 'tea'" in done.stdout
