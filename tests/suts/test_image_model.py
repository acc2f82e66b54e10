import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image as Picture

import loadstone
from loadstone import Checkpoint, ImageRecipe, InputError, Placement
from loadstone_suts.image.model import Image
from loadstone_suts.image.processor import read_recipe
from support.nodes import exchange, node, post
from support.runs import SCENARIOS, needs_gpu, read_json

RESNET, VIT = "microsoft/resnet-50", "google/vit-base-patch16-224"
full = pytest.mark.full


def accuracy(config="resnet50-imagenet", scenario="Offline", **overrides):
    summary = loadstone.run(
        config, scenarios=[scenario], mode="accuracy", overrides=overrides, out="out", overwrite=True
    )
    assert summary.valid
    return summary.results[0], read_json(f"out/{scenario}/accuracy/predictions.json")


@pytest.fixture
def first100(real_data):
    lines = (real_data / "imagenet/val-227/val_map.txt").read_text().splitlines()
    Path("first100.txt").write_text("\n".join(lines[:100]))
    expected = read_json(real_data / "expected/imagenet-val-227-first100.resnet50.json")
    return {"dataset.path": real_data / "imagenet/val-227", "dataset.map": "first100.txt"}, expected


@pytest.mark.parametrize(
    ("scenario", "nodes"),
    [
        pytest.param(scenario, nodes, marks=[] if (scenario, nodes) == ("Offline", None) else [full])
        for scenario in SCENARIOS
        for nodes in (None, 1)
    ],
)
def test_resnet50_gives_the_expected_labels(first100, scenario, nodes):
    data, expected = first100
    result, predictions = accuracy(scenario=scenario, **data, **{"nodes.local": nodes})
    assert result.accuracy == {"top1": 87, "top5": 95, "coverage": 100}
    assert sum(ours["classes"] != theirs["top5"] for ours, theirs in zip(predictions, expected, strict=True)) <= 2
    assert predictions[0]["names"][0] == "canoe" and not any("ranked" in warning for warning in result.warnings)


@full
def test_full_size_and_odd_images_and_the_end_to_end_path_through_a_node(real_data):
    expected = read_json(real_data / "expected/imagenet-val-original.resnet50.json")
    with node({"kind": "image", "name": RESNET, "preprocess": "mlperf-pytorch", "end_to_end": True}) as server:
        config = {"dataset": {"kind": "imagenet"}, "nodes": {"urls": [server.url]}}
        result, predictions = accuracy(config, **{"dataset.path": real_data / "imagenet/val-original"})
        assert result.accuracy["top1"] == 90
        assert [entry["classes"][0] for entry in predictions] == [entry["top5"][0] for entry in expected]
        assert accuracy(config, **{"dataset.path": real_data / "imagenet/odd"})[0].accuracy["top5"] > 80
        refused = exchange(server.url, post("/predict/", {"query": {"image": [1, 2, 3]}}))
        assert (refused.status, "not an image" in refused.json()["error"]) == (400, True)


@full
def test_the_same_resnet_as_torchscript_and_onnx_from_yaml_alone(real_data):
    network = transformers.AutoModelForImageClassification.from_pretrained(RESNET).eval()

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, images):
            return self.network(images).logits

    example = torch.zeros(1, 3, 224, 224)
    torch.jit.trace(Logits().eval(), example).save("r.pt")
    torch.onnx.export(Logits().eval(), example, "r.onnx", input_names=["in"], dynamic_axes={"in": [0]}, dynamo=False)
    expected = read_json(real_data / "expected/imagenet-val-original.resnet50.json")
    for kind, file in [("torchscript", "r.pt"), ("onnx", "r.onnx")]:
        Path("c.yaml").write_text(
            f"dataset: {{kind: imagenet, path: '{real_data}/imagenet/val-original', preprocess: mlperf-pytorch}}\n"
            f"model: {{kind: {kind}, path: {file}}}"
        )
        result, predictions = accuracy("c.yaml")
        assert [entry["classes"][0] for entry in predictions] == [entry["top5"][0] for entry in expected]
        assert any("the data set ranked" in warning for warning in result.warnings)


@full
@pytest.mark.parametrize("preset", ["resnet50-imagenet", "vit-imagenet"])
def test_a_preset_runs_on_generated_images_and_says_so(preset):
    summary = loadstone.run(preset, scenarios=["Offline"], duration="1s")
    assert summary.valid and summary.results[0].accuracy == {"coverage": 100}
    assert "Accuracy needs real ones" in summary.results[0].warnings[0]


@pytest.mark.parametrize(
    "processor",
    [
        RESNET,
        VIT,
        transformers.DeiTImageProcessorPil,
        transformers.MobileNetV2ImageProcessorPil,
        pytest.param(partial(transformers.MobileViTImageProcessorPil, size={"shortest_edge": 288}), id="MobileViT"),
        transformers.LevitImageProcessorPil,
        transformers.PoolFormerImageProcessorPil,
        transformers.EfficientNetImageProcessorPil,
    ],
    ids=lambda processor: getattr(processor, "__name__", processor),
)
def test_a_checkpoints_recipe_matches_its_own_processor(real_data, processor):
    if isinstance(name := processor, str):
        kind = transformers.ViTImageProcessorPil if name == VIT else transformers.ConvNextImageProcessorPil
        theirs = kind.from_pretrained(name)
    else:
        (theirs := processor()).save_pretrained(name := "saved")
    file = min((real_data / "imagenet/val-original").glob("*.JPEG"))
    recipe = read_recipe(Checkpoint(name))
    expected = np.asarray(theirs(Picture.open(file).convert("RGB"))["pixel_values"][0])
    np.testing.assert_allclose(recipe.normalise(recipe.read(file)), expected, atol=1e-4)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny resnet")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], num_labels=50)
    network = transformers.ResNetForImageClassification(config).eval()
    network.save_pretrained(folder)
    (folder / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)):
        Picture.fromarray(pixels).save(folder / f"images/{number}.png")
    return folder, network


RECIPE = {"size": 32, "mean": 128, "scale": 64}


def loaded(name, **options):
    model = Image(Image.Options(name=name, **{"device": "cpu", "preprocess": RECIPE, **options}))
    resources = model.resources()
    model.describe()
    model.load()
    return model.instance(Placement(resources.devices[0], 1, 1))


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-4),
        ({"precision": "int8"}, 0.2),
        ({"runtime": "torch"}, 1e-4),
        ({"precision": "fp16"}, 0.02),
        ({"precision": "bf16"}, 0.1),
        pytest.param({"device": "cuda"}, 1e-3, marks=needs_gpu),
        pytest.param({"device": "cuda", "precision": "fp16"}, 0.02, marks=needs_gpu),
    ],
)
def test_every_runtime_agrees_with_the_original(tiny, options, tolerance):
    folder, network = tiny
    recipe = ImageRecipe(**RECIPE)
    pixels = np.stack([recipe.normalise(recipe.read(folder / f"images/{number}.png")) for number in range(3)])
    outputs = loaded(folder, top_k=7, label_offset=-1, calibration=folder / "images", **options)(
        {"pixel_values": pixels}
    )
    with torch.no_grad():
        logits = network(torch.tensor(pixels)).logits
    np.testing.assert_allclose(outputs["scores"], logits.topk(7).values, atol=tolerance)
    np.testing.assert_allclose(
        outputs["scores"], np.take_along_axis(logits.numpy(), outputs["classes"] + 1, 1), atol=tolerance
    )


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu"},
        pytest.param({"device": "cuda"}, marks=needs_gpu),
        pytest.param({"device": "cuda", "cuda_graphs": True}, marks=needs_gpu),
    ],
)
def test_pixels_sent_as_bytes_are_normalised_as_on_the_host(tiny, options):
    folder, network = tiny
    recipe = {"size": 32, "color": "bgr", "mean": [100, 120, 140], "scale": [50, 60, 70]}
    options |= {"preprocess": recipe, "pixel_bytes": True}
    told = Image(Image.Options(name=folder, **options)).describe().image
    pixels = [told.read(folder / f"images/{number}.png") for number in range(3)]
    sent = np.stack(list(map(told.normalise, pixels)))
    assert sent.dtype == np.uint8
    normalised = (np.stack(pixels)[..., ::-1] - np.float32(recipe["mean"])) / np.float32(recipe["scale"])
    with torch.no_grad():
        logits = network(torch.tensor(normalised).permute(0, 3, 1, 2)).logits
    outputs = loaded(folder, **options)({"pixel_values": sent})
    np.testing.assert_allclose(outputs["scores"], logits.topk(5).values, atol=1e-3)


def test_what_is_missing_is_named(tiny):
    with pytest.raises(InputError, match=r"Set model\.calibration"):
        loaded(tiny[0], precision="int8")
    with pytest.raises(InputError, match=r"Set model\.preprocess"):
        loaded(tiny[0], preprocess=None)
    with pytest.raises(InputError, match="no trained classifier"):
        loaded("distilbert/distilbert-base-uncased")
    shutil.copytree(tiny[0] / "images", "bad")
    Path("bad/3.png").write_text("not one")
    with pytest.raises(InputError, match=r"3\.png: it is not an image"):
        loaded(tiny[0], precision="int8", calibration="bad")
