"""Model files that take or give more than a fixed list of numeric tensors."""

import numpy as np
import pytest
import torch

from loadstone import InputError, InputMaker
from loadstone_suts.files.onnx_model import Onnx
from loadstone_suts.files.torch_model import TorchScript
from support.model_files import matched, opened, save_onnx

ROW = np.array([[1, 2]], "f4")
ZIP_MAP = """(float[N,2] x) => (int64[N] best, seq(map(int64,float)) shares) {
    best = ArgMax<axis=1, keepdims=0>(x) shares = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(x) }"""


def onnx_file(graph):
    return opened(Onnx(Onnx.Options(path=save_onnx(graph)["path"], device="cpu")))


def scripted(module, **options):
    torch.jit.script(module).save("m.pt")
    return opened(TorchScript(TorchScript.Options(path="m.pt", device="cpu", **options)))


def exported(module, *arguments, **options):
    torch.export.save(torch.export.export(module, arguments, **options), "m.pt2")
    return opened(TorchScript(TorchScript.Options(path="m.pt2", device="cpu")))


def test_onnx_strings_arrive_as_text():
    _, forward = onnx_file(
        "(string[N] x) => (string[N] y, int64[N] n)"
        '{ y = Identity(x) n = ai.onnx.ml.LabelEncoder<keys_strings=["é"], values_int64s=[7]>(x) }'
    )
    outputs = forward({"x": np.array(["é".encode(), b"b"], object)})
    assert (outputs["y"].tolist(), outputs["n"].tolist()) == (["é".encode(), b"b"], [7, -1])
    with pytest.raises(InputError, match="not UTF-8"):
        forward({"x": np.array([b"\xff"], object)})


def test_onnx_bfloat16_travels_as_float32():
    description, forward = onnx_file("(bfloat16[N,2] x, float[N,2] z) => (bfloat16[N,2] y) { y = Identity(x) }")
    given = np.array([[1.001, -300.7]], "f4")
    assert description.signature.inputs["x"].dtype == "float32"
    assert forward({"x": given, "z": ROW})["y"].tolist() == torch.tensor(given).bfloat16().tolist()


def test_an_onnx_default_is_used_unless_the_data_has_the_input():
    description, forward = onnx_file("(float[N,2] x, float[1,2] k = {3, 3}) => (float[N,2] y) { y = Mul(x, k) }")
    assert (list(description.signature.inputs), list(description.signature.optional)) == (["x"], ["k"])
    assert [forward(batch)["y"].tolist() for batch in ({"x": ROW}, {"x": ROW, "k": ROW})] == [[[3, 6]], [[1, 4]]]


def test_onnx_sequences_in_and_ragged_out():
    _, forward = onnx_file(
        "(seq(float[2]) xs) => (seq(float[?]) y) <int64[2] sizes = {1, 3}>"
        "{ all = ConcatFromSequence<axis=0>(xs) y = SplitToSequence(all, sizes) }"
    )
    assert forward({"xs": np.array([[1, 2], [3, 4]], "f4")})["y"].tolist() == [1, 2, 3, 4]


@pytest.mark.full
@pytest.mark.parametrize("nodes", [None, 1])
def test_a_map_output_is_read_only_by_its_name(nodes):
    model = save_onnx(ZIP_MAP)
    matched(model, [{"x": [0.25, 0.75], "want": [0.25, 0.75]}], "shares", nodes={"local": nodes})
    matched(model, [{"x": [0.25, 0.75], "want": 1}], "any name", nodes={"local": nodes})


class Masked(torch.nn.Module):
    def forward(self, ids, kinds: torch.Tensor | None = None, mask: torch.Tensor | None = None):
        if kinds is not None:
            ids = ids + 100 * kinds
        return ids if mask is None else ids * mask


@pytest.mark.parametrize("declared", [(), ("ids", "mask"), ("mask", "ids")])
def test_torchscript_arguments_go_by_name(declared):
    _, forward = scripted(Masked(), inputs={name: {"shape": [2]} for name in declared})
    assert forward({"ids": ROW, "mask": np.array([[0, 1]], "f4")})["output"].tolist() == [[0, 2]]


@pytest.mark.full
@pytest.mark.parametrize("nodes", [None, 1])
def test_an_optional_input_is_fed_and_a_stray_one_is_named(nodes):
    torch.jit.script(Masked()).save("m.pt")
    lines = [{"ids": [1, 2], "mask": [0, 1], "maks": [1, 1], "want": [0, 2]}]
    result = matched({"kind": "torchscript", "path": "m.pt"}, lines, "output", nodes={"local": nodes})
    assert any("['maks'] go unused" in warning for warning in result.warnings)


class Containers(torch.nn.Module):
    def forward(
        self, named: dict[str, torch.Tensor], xs: list[torch.Tensor], pair: tuple[torch.Tensor, int], word: str
    ):
        return named["a"] - named["b"] + xs[1].sum() * pair[1] + pair[0] + len(word)


@pytest.mark.parametrize("listed", [{"xs": np.array([[0], [3]])}, {"xs_0": np.zeros(5), "xs_1": np.ones(3)}])
def test_torchscript_containers_are_built_from_named_inputs(listed):
    description, forward = scripted(Containers())
    plain = {"pair_0": np.array(100), "pair_1": np.array(10), "word": np.array(b"four", object)}
    assert not description.signature.batched
    assert forward({"a": np.array([5]), "b": np.array([3]), **listed, **plain})["output"].tolist() == [136]
    with pytest.raises(InputError, match="needs 'xs' as List"):
        forward({"a": np.array([5]), "b": np.array([3]), **plain})


def test_a_result_without_tensors_is_an_output():
    class Decoder(torch.nn.Module):
        def forward(self, x) -> list[str]:
            return [str(int(row.sum())) for row in x]

    assert scripted(Decoder())[1]({"x": ROW})["output"].tolist() == [b"3"]


def test_exported_constants_are_passed_from_the_file():
    class Scaled(torch.nn.Module):
        def forward(self, mode, x, nothing, *, scale):
            return x * scale if mode == "times" and nothing is None else x

    description, forward = exported(Scaled(), "times", torch.ones(1, 2), None, kwargs={"scale": 3})
    assert list(description.signature.inputs) == ["x"] and forward({"x": ROW})["output"].tolist() == [[3, 6]]


def test_generated_inputs_keep_to_an_archives_ranges_ties_and_tables():
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(9, 1)

        def forward(self, words, twice, long):
            return self.table(words)[..., 0].repeat(1, 2) + twice + long.sum(1, keepdim=True)

    short, long = torch.export.Dim("short", max=20), torch.export.Dim("long", min=100, max=500)
    example = torch.ones(1, 5, dtype=torch.int64), torch.ones(1, 10), torch.ones(1, 200)
    description, forward = exported(Tied(), *example, dynamic_shapes=[{1: short}, {1: 2 * short}, {1: long}])
    sample = InputMaker(description).sample(0, 0)
    assert [array.shape[1] for array in sample.values()] == [20, 40, 100] and 1 < sample["words"].max() < 9
    assert forward(sample)["output"].shape == (1, 40)


@pytest.mark.full
def test_an_archive_that_returns_a_transformers_type_opens_in_a_fresh_process():
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    bert, ids = BertForSequenceClassification(config).eval(), torch.tensor([[1, 7, 29]])
    torch.export.save(torch.export.export(bert, (ids,)), "m.pt2")
    line = {"input_ids": ids[0].tolist(), "want": bert(ids).logits.tolist()}
    matched({"kind": "torchscript", "path": "m.pt2"}, [line], "logits")


@pytest.mark.full
def test_an_empty_list_is_an_empty_tensor():
    model = save_onnx("(float[N,L,2] x) => (float[N] y) <int64[2] axes = {1,2}> { y = ReduceSum<keepdims=0>(x, axes) }")
    matched(model, [{"x": [], "want": 0}, {"x": [[1, 2]], "want": 3}])


@pytest.mark.full
def test_text_under_another_key_feeds_a_models_only_text_input():
    model = save_onnx("(string[N,1] x) => (string[N,1] y) { y = Identity(x) }")
    matched(model, [{"sentence": "ça va", "want": "ça va"}])
