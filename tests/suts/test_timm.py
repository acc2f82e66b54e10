"""Classifiers that timm saved."""

from importlib.util import find_spec

import pytest

import loadstone
from loadstone import InputError
from loadstone_suts.image.model import Image
from support.runs import read_json

RESNET = "timm/resnet18.a1_in1k"


def test_the_classes_and_the_recipe_are_read_without_timm():
    description = Image(Image.Options(name=RESNET)).describe()
    recipe = description.image
    assert (len(description.labels), recipe.size, recipe.resize, recipe.method) == (1000, (224, 224), 235, "bicubic")


@pytest.mark.skipif(find_spec("timm") is not None, reason="timm is installed")
def test_without_timm_the_remedy_is_to_install_it():
    with pytest.raises(InputError, match=r"Run: pip install timm$"):
        Image(Image.Options(name=RESNET)).resources()


@pytest.mark.full
@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_the_classes_are_timms_own(real_data, runtime):
    timm = pytest.importorskip("timm")
    from PIL import Image as Picture

    folder = real_data / "imagenet/val-original"
    overrides = {"model.name": RESNET, "model.runtime": runtime, "model.preprocess": None, "dataset.path": folder}
    loadstone.run("resnet50-imagenet", scenarios=["Offline"], mode="accuracy", overrides=overrides, out="out")
    network = timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    files = [line.split()[0] for line in (folder / "val_map.txt").read_text().splitlines()]
    theirs = [network(prepare(Picture.open(folder / file).convert("RGB"))[None]).argmax().item() for file in files]
    assert [entry["classes"][0] for entry in read_json("out/Offline/accuracy/predictions.json")] == theirs
