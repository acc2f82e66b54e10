"""How a table's columns reach a model, and how its answers are scored."""

import io
from pathlib import Path

import numpy as np
import onnx.parser
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import loadstone
from loadstone import ImageRecipe, InputError
from loadstone.config.loading import Flags, load_run_config
from support.tables import fed, opened, saved, scores, taking

PEOPLE = "id,Age,income,zip,note,label\n7,30,1.5,00501,tall,1\n8,41,2.25,12345,,0\n"
TEXT = ((), "bytes")


def test_columns_are_renamed_and_stacked_in_the_order_given(caplog):
    signature = taking(x=[2], text=TEXT)
    assert fed(PEOPLE, signature, inputs_from={"x": ["income", "age"], "text": "zip"}) == {
        "x": [[1.5, 30], [2.25, 41]],
        "text": [b"00501", b"12345"],
    }
    assert not caplog.text


def test_a_decimal_mark_that_is_borrowed_from_another_column_is_named(caplog):
    content, options = "a;b;c\n1,500;0,5;1\n2,250;1;2\n", {"inputs_from": {"x": ["a", "b", "c"]}}
    assert fed(content, taking(x=[3]), decimal_mark=",", **options) and not caplog.text
    assert fed(content, taking(x=[3]), **options) == {"x": [[1.5, 0.5, 1], [2.25, 1, 2]]}
    (warning,) = caplog.messages
    assert "'a' is assumed to be ','" in warning and "dataset.decimal_mark" in warning


def test_an_input_for_each_column_gets_its_type_and_shape(caplog):
    signature = taking(age=([1], "int64"), zip=([1], "int64"), note=([1], "bytes"))
    assert fed(PEOPLE, signature) == {"age": [[30], [41]], "zip": [[501], [12345]], "note": [[b"tall"], [b""]]}
    assert "['id', 'income'] were left out" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "a,b,label\n1,2,0\n",
        ",a,b,target\n0,1,2,0\n",
        "PassengerId,name,a,b\n9,Ann,1,2\n",
        "x,y,label\n1,2,0\n",
        "1,2\n",
        ",0,1\n0,1,2\n",
        "photo,a,b\np.png,1,2\n",
        'id,vector\n5,"[1, 2]"\n',
        '{"id": 5, "vector": [1, 2.0]}',
    ],
)
def test_a_lone_input_takes_the_only_columns_that_fit_and_says_so(content, caplog):
    assert fed(content, taking(X=[2])) == {"X": [[1, 2]]}
    assert "'X' is assumed to be the column" in caplog.text and "dataset.inputs_from" in caplog.text


def test_a_lone_text_input_takes_the_only_text():
    assert fed("idx,sentence,label\n0,[sic] fine,1\n", taking(words=([1], "bytes"))) == {"words": [[b"[sic] fine"]]}


def test_flat_columns_fill_a_shape_in_row_major_order(caplog):
    assert fed("p0,p1,p2,p3\n1,2,3,4\n", taking(image=[1, 2, 2])) == {"image": [[[[1, 2], [3, 4]]]]}
    assert "row-major" in caplog.text


def test_without_a_signature_each_column_is_sent_in_its_own_type():
    sample = opened(PEOPLE).sample(0)
    assert {name: (array.dtype.name, array.tolist()) for name, array in sample.items()} == {
        "id": ("int64", [7]),
        "Age": ("int64", [30]),
        "income": ("float32", [1.5]),
        "zip": ("object", [b"00501"]),
        "note": ("object", [b"tall"]),
    }
    declared = opened(PEOPLE, inputs_from={"x": ["age", "income"], "key": "id"}, inputs={"key": {"dtype": "bytes"}})
    assert {name: array.tolist() for name, array in declared.sample(1).items()} == {"x": [[41, 2.25]], "key": [b"8"]}


def test_without_a_signature_objects_are_left_out(caplog):
    assert fed('{"x": [1], "about": {"by": "us"}, "raw": {"b64": "/w=="}}') == {"x": [[1]], "raw": [b"\xff"]}
    assert "['about'] were left out" in caplog.text


def test_an_empty_cell_is_nan_for_floats_and_refused_for_integers(caplog):
    assert np.isnan(fed("a,b\n1,2\n3,\n", taking(x=[2]))["x"]).tolist() == [[False, False], [False, True]]
    assert "1 cell(s) of ['b'] have no value, and are fed as NaN. One is at" in caplog.text
    with pytest.raises(InputError, match=r"t\.csv:3: 'b' has no value, which its input of int64 cannot take"):
        fed("a,b\n1,2\n3,\n", taking(x=([2], "int64")))


@pytest.mark.parametrize(
    ("content", "signature", "options", "fault"),
    [
        ("id,a,b\n1,2,3\n", taking(x=[3]), {}, r"takes 3 value\(s\), but .* has 2 column.*inputs_from"),
        ("a,b,c\n1,2,3\n", taking(x=[2]), {}, r"takes 2 value\(s\), but .* has 3 column.*dataset\.labels"),
        ("a,b\np,q\n", taking(x=TEXT), {}, "has 2 column"),
        ("a,b\n1,2\n", taking(x=[1], y=[1]), {}, r"needs the inputs \['x', 'y'\]"),
        ("a\n1\n", taking(x=[1]), {"inputs_from": {"x": "b"}}, r"inputs_from\.x names the column 'b'"),
        ("a\n1\n", taking(x=[1]), {"inputs_from": {"z": "a"}}, "the model has no input 'z'"),
        ("x\n1\n300\n", taking(x=((), "int8")), {}, r"t\.csv:3: 'x' is 300"),
        ("x\n1\n2\nsoon\n", None, {}, r"t\.csv:4: 'x' is 'soon'.*dtype: bytes"),
        ("x,label\n1,0.5\n", None, {}, r"t\.csv:2: 'label' is not a whole number.*dataset\.expected"),
        ("x,label\n1,cat\n2,\n", None, {}, r"t\.csv:3: 'label' has no value"),
        ("x,label\n1,cow\n", None, {"classes": ["cat"]}, "'cow' is not in dataset.classes"),
        ("x\ngone.png\n", None, {}, r"t\.csv:2: 'x' names 'gone\.png', which is no file.*dataset\.folder"),
    ],
    ids=range(12),
)
def test_what_does_not_fit_is_refused_with_a_remedy(content, signature, options, fault):
    with pytest.raises(InputError, match=fault):
        fed(content, signature, **options)


def png(color):
    Image.new("RGB", (4, 4), color).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_column_names_images_or_holds_them():
    Path("pictures").mkdir()
    saved(red := png((200, 0, 0)), "pictures/red.PNG")
    content, model = "photo,label\npictures\\red.PNG,0\n", {"image": ImageRecipe(size=1)}
    assert fed(content, taking(pixels=[3, 1, 1]), model=model) == {"pixels": [[[[200]], [[0]], [[0]]]]}
    assert fed("photo\nred.PNG\n", folder="pictures") == fed(content) == {"photo": [red]}
    assert fed(content, taking(raw=([-1], "uint8"))) == {"raw": [list(red)]}
    assert fed("photo\nred.PNG\n", media={"photo": "none"}) == {"photo": [b"red.PNG"]}
    before = opened(content).fingerprint()
    saved(png((0, 9, 0)), "pictures/red.PNG")
    assert opened(content).fingerprint() != before
    parquet.write_table(pyarrow.table({"image": [{"bytes": red, "path": None}]}), "t.parquet")
    assert fed(Path("t.parquet"), taking(pixels=[3, 1, 1]), model=model) == {"pixels": [[[[200]], [[0]], [[0]]]]}
    saved(b"<html>", "pictures/red.PNG")
    with pytest.raises(InputError, match=r"t\.csv:2: .*red\.PNG: it is not an image"):
        fed(content, taking(pixels=[3, 1, 1]), model=model)


def test_sound_becomes_one_channel_at_the_models_rate(caplog):
    import soundfile

    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    soundfile.write("tone.wav", np.stack([0.6 * tone(44_100), 0.2 * tone(44_100)], axis=1), 44_100)
    for rate, options in [(8000, {"sample_rate": 8000}), (16_000, {})]:
        ((waveform,),) = fed("audio\ntone.wav\n", taking(speech=[1, -1]), **options)["speech"]
        assert waveform[50:-50] == pytest.approx(0.4 * tone(rate)[50:-50], abs=0.002)
        assert ("assumed to take sound at 16,000 Hz" in caplog.text) == (not options)


def answers(*values):
    return [np.array([value], object if isinstance(value, bytes) else None) for value in values]


def test_labels_and_answers_may_each_be_names_or_numbers(caplog):
    named, numbered = "x,label\n1,dog\n2,cat\n3,dog\n4,dog\n", "x,label\n1,1.0\n2,0\n3,1\n4,1\n"
    assert scores(opened(named), answers(b"dog", b"cat", b"dog", b"cow")) == {"top1": 75}
    assert scores(opened(numbered), answers(1, 0, 1, 0)) == {"top1": 75}
    assert scores(opened(named, classes=["dog", "cat"]), answers(0, 1, 0, 1)) == {"top1": 75}
    assert scores(opened(named, model={"labels": {5: "dog", 2: "cat"}}), answers(5, 2, 5, 2)) == {"top1": 75}
    assert scores(opened(numbered, classes=["cat", "dog"]), answers(b"dog", b"cat", b"dog", b"cat")) == {"top1": 75}
    assert scores(opened('{"x": 1, "label": "10"}\n{"x": 1, "label": "2"}'), answers(10, 2)) == {"top1": 100}
    assert not caplog.text
    assert scores(opened(named), answers(1, 0, 1, 0)) == {"top1": 75}
    assert "sorted order from 0: ['cat', 'dog']" in caplog.text
    assert scores(opened(named), answers(*[[0.1, 0.2, 0.7]] * 4)) == {}
    assert "the model numbers 3 classes and the labels name 2" in caplog.text


def test_expected_numbers_lists_and_text_of_the_chosen_rows():
    content = 'x,number,list,text\n1,0.5,"[1, 2]",007\n0,0,[0],0\n2,1.5,"[[3], [4, 5]]",b\n0,0,[0],0\n'
    for column, given in [("number", (0.5, 9.0)), ("list", ([1, 2], [3, 4, 6])), ("text", (b"007", b"c"))]:
        dataset = opened(content, taking(x=()), expected={"y": column}, limit=2)
        assert scores(dataset, answers(*given)) == {"match": 50}


@pytest.mark.parametrize(("name", "kind"), [("a.CSV", "table"), ("a.tsv.gz", "table"), ("a.json", "jsonl")])
def test_the_suffix_implies_the_kind(name, kind):
    saved("x", name)
    for config, overrides in [({"dataset": {"path": name}}, {}), ({}, {"dataset.path": name})]:
        assert load_run_config({"model": "synthetic", **config}, Flags(overrides)).config.dataset.kind == kind


@pytest.mark.full
def test_a_scikit_learn_model_scores_as_it_does_itself_from_a_spreadsheets_file():
    iris = load_iris()
    model = LogisticRegression(C=0.01).fit(iris.data, iris.target)
    weights, bias = (",".join(map(str, array.ravel())) for array in (model.coef_.T, model.intercept_))
    graph = f"""<ir_version: 9, opset_import: ["" : 17]> g (float[N,4] X) => (float[N,3] y)
        <float[4,3] w = {{{weights}}}, float[3] b = {{{bias}}}> {{ y = Gemm(X, w, b) }}"""
    onnx.save(onnx.parser.parse_model(graph), "model.onnx")
    rows = [[*map(str, row), iris.target_names[label]] for row, label in zip(iris.data, iris.target, strict=True)]
    lines = ["Irises", "", ";".join([*iris.feature_names, "Label"]), *(";".join(row).replace(".", ",") for row in rows)]
    saved("\r\n".join(lines).encode("utf-8-sig"))
    (result,) = loadstone.run("model.onnx", overrides={"dataset.path": "t.csv"}, mode="accuracy").results
    assert result.accuracy["top1"] == pytest.approx(100 * model.score(iris.data, iris.target))


def test_a_list_in_another_column_does_not_turn_points_into_thousands():
    with pytest.raises(InputError, match=r"'1\.125'.*dataset\.decimal_mark"):
        fed('x,tags\n1.125,"1,2"\n', taking(x=[1]))
    assert fed('x,tags\n1.125,"1,2"\n2.5,"3,4"\n', taking(x=[1])) == {"x": [[1.125], [2.5]]}


def test_stray_quotes_that_pair_up_across_lines_lose_no_rows():
    content = 'text\tlabel\n"Great\t1\nfine\t0\nscreen of 15"\t1\n'
    assert fed(content, taking(text=TEXT)) == {"text": [b'"Great', b"fine", b'screen of 15"']}


def test_digits_that_a_guessed_type_would_lose_are_named(caplog):
    with pytest.raises(InputError, match="123456789, which would be sent as the float32 123456790"):
        fed("account,age\n123456789,1\n,2\n", taking())
    fed("price,weight\n1234567.89,0.1\n", taking())
    assert "['price'], so the values are rounded" in caplog.text and "weight" not in caplog.text


def test_negative_labels_against_scores_get_a_remedy_that_works(caplog):
    content, given = "x,label\n1,-1\n2,1\n", answers([0.9, 0.1], [0.2, 0.8])
    scores(opened(content), given)
    assert "labels are negative" in caplog.text
    assert scores(opened(content, classes=["-1", "1"]), given) == {"top1": 100}
