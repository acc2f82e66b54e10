"""The image recipe and the `imagenet` data set."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from loadstone import Description, ImageRecipe, InputError, Signature, Tensor, fingerprint
from loadstone_datasets.imagenet.dataset import ImageNet
from support.runs import read_json

PLAIN = ImageRecipe(size=4)


def encoded(mode="RGB", color=(200, 100, 50), kind="PNG", size=(8, 6)):
    Image.new(mode, size, color).save(file := io.BytesIO(), kind)
    return file.getvalue()


def folder(*names, content=None):
    for number, name in enumerate(names):
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content or encoded(color=(number % 256, number // 256, 0)))
    return "set"


def opened(path="set", model=None, **options):
    dataset = ImageNet(ImageNet.Options(path=path, **options))
    dataset.open(Description(name="m", image=PLAIN, **model or {}))
    return dataset


def listing(dataset):
    replies = [(index, dataset.reply(index, {"classes": np.array([[0]])})) for index in range(len(dataset))]
    dataset.score(iter(replies), Path())
    return [(entry["file"], entry["label"]) for entry in read_json("predictions.json")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded("L", 90, "JPEG"), [90, 90, 90]),
        (encoded("CMYK", (255, 0, 0, 0), "JPEG"), [0, 255, 255]),
        (encoded("RGBA", (10, 20, 30, 255)), [10, 20, 30]),
        (encoded("I;16", 0x8000), [128, 128, 128]),
    ],
    ids=["grey", "cmyk", "a png with alpha named jpeg", "16 bits"],
)
def test_files_are_decoded_by_content(content, expected):
    pixels = opened(folder("a.JPEG", content=content)).sample(0)["pixel_values"]
    assert pixels.shape == (1, 3, 4, 4) and pixels[0, :, 0, 0] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("recipe", "shape", "expected"),
    [
        (
            "mlperf-pytorch",
            (3, 224, 224),
            (np.array([200, 100, 50]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        ),
        ("mlperf-tensorflow", (224, 224, 3), [200 - 123.68, 100 - 116.78, 50 - 103.94]),
        ({"base": "mlperf-onnx", "size": [2, 5]}, (3, 2, 5), [200 - 123.68, 100 - 116.78, 50 - 103.94]),
        ({"size": 5, "color": "bgr", "layout": "hwc", "dtype": "uint8"}, (5, 5, 3), [50, 100, 200]),
    ],
)
def test_recipes(recipe, shape, expected):
    recipe = ImageRecipe.model_validate(recipe)
    item = recipe.normalise(recipe.pixels(encoded()))
    assert (item.shape, item.dtype) == (shape, recipe.dtype) == (recipe.tensor.shape, recipe.tensor.dtype)
    assert (item[:, 0, 0] if recipe.layout == "chw" else item[0, 0]) == pytest.approx(expected, abs=1e-4)


def test_area_resizing_takes_fractions_of_pixels():
    Image.fromarray(np.tile(np.array([0, 90, 180], np.uint8), (3, 1))).save(file := io.BytesIO(), "PNG")
    # Each new pixel covers one and a half old ones.
    assert ImageRecipe(size=2, method="area").pixels(file.getvalue())[0, :, 0].tolist() == [30, 150]


def test_the_cache_follows_content_and_recipe():
    def red(color, **options):
        return opened(folder("a.png", content=encoded(color=color)), **options).sample(0)["pixel_values"][0, 0]

    assert (red((1, 0, 0))[0, 0], red((2, 0, 0))[0, 0], red((2, 0, 0), preprocess={"size": 3}).shape) == (1, 2, (3, 3))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a b.png 3\nç.png 7\n", "utf-8"),
        ("\r\na b.png\t3  \r\n\r\nç.png   7", "utf-8-sig"),
        ('"a b.png",3\nç.png; 7\n', "utf-16"),
        ("file label\na b.png 3\nç.png 7\n", "utf-8"),
        ("Our labels\n\nLabel;width;File name\n3,0;8;a b.png\n;;\n7,0;8;ç.png\n", "utf-8-sig"),
        (",image_id,target\n0,a b,3\n1,ç,7\n", "utf-8"),
        ('{"file": "a b.png", "label": 3}\n{"file": "ç.png", "label": 7}', "utf-8"),
    ],
)
def test_a_map_as_people_save_it(text, encoding):
    folder("a b.png", "ç.png", "unlisted.png")
    Path("set/val_map.txt").write_bytes(text.encode(encoding))
    assert listing(opened()) == [("a b.png", 3), ("ç.png", 7)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.png 1\n\ngone.png 2", r"val_map\.txt:3: .*gone\.png does not exist"),
        ("a.png 1\na.png one", r"val_map\.txt:2: cannot read 'a\.png one'"),
        ("file,label\na.png,1\ngone,2", r"val_map\.txt:3: .*gone does not exist"),
        ("file,width,height\na.png,1,2", "none is known to hold the labels"),
        ("a.png 1\ncut.jpg 2", r"val_map\.txt:2: .*cut\.jpg: the image cannot be decoded.*Replace it"),
        ("text.jpg 2", "it is not an image"),
    ],
)
def test_a_bad_map_or_image_is_named(text, expected):
    folder("a.png")
    Path("set/cut.jpg").write_bytes(encoded(kind="JPEG", size=(300, 300))[:-900])
    Path("set/text.jpg").write_text("<html>")
    Path("set/val_map.txt").write_text(text)
    with pytest.raises(InputError, match=expected):
        opened()


def test_class_folders_are_numbered_by_name_and_never_by_a_guess():
    folder("n01443537/a.png", "n01484850/b.png", ".hidden/c.png", "n01443537/._a.png")
    with pytest.raises(InputError, match=r"2 of 1000 class folders.*dataset\.classes"):
        opened()
    Path("words.txt").write_text("n01440764 tench\nn01443537 goldfish\nn01484850 shark, white shark\n")
    assert sorted(listing(opened(classes="words.txt"))) == [("n01443537/a.png", 1), ("n01484850/b.png", 2)]
    Path("words.txt").write_text("n01440764 tench\n,\nn01443537 goldfish\nn01484850 shark, white shark\n")
    assert sorted(listing(opened(classes="words.txt"))) == [("n01443537/a.png", 1), ("n01484850/b.png", 2)]
    shutil.rmtree("set")
    folder("White_Shark/a.png")
    assert listing(opened(model={"labels": {0: "tench", 2: "shark, white shark"}})) == [("White_Shark/a.png", 2)]


def test_unlabelled_images_and_a_single_image(caplog):
    folder("a.png", "b.png")
    assert sorted(listing(opened())) == [("a.png", None), ("b.png", None)]
    assert listing(dataset := opened("set/b.png")) == [("b.png", None)]
    assert dataset.metrics == () and "no labels" in caplog.text


@pytest.mark.parametrize("mapped", [False, True])
def test_a_class_sorted_set_does_not_bias_the_performance_set(mapped):
    names = [f"{label}/{number}.png" for label in range(4) for number in range(512)]
    folder(*names, content=encoded())
    if mapped:
        Path("set/val_map.txt").write_text("".join(f"{name} {name[0]}\n" for name in names))
    dataset = opened()
    timed = [label for _, label in listing(dataset)[: dataset.resident]]
    assert dataset.resident == 1024 and np.bincount(timed) == pytest.approx([256] * 4, rel=0.2)


def test_scores_ranking_and_a_label_offset_that_is_pointed_out_but_not_applied(caplog):
    folder("3/a.png", "5/b.png", "7/c.png", "8/d.png")
    dataset = opened()
    labels = [label for _, label in listing(dataset)]

    def score(best):
        logits = [-np.abs(np.arange(20.0) - best(label))[None] for label in labels]
        return dataset.score(iter([(n, dataset.reply(n, {"logits": row})) for n, row in enumerate(logits)]), Path())

    assert score(lambda label: label + {3: 0, 5: 2, 7: 9, 8: 0}[label]) == {"top1": 50, "top5": 75}
    assert "the data set ranked the classes" in caplog.text and "label_offset" not in caplog.text
    assert score(lambda label: label + 1)["top1"] == 0
    assert "would be 100" in caplog.text and "add -1 to model.label_offset" in caplog.text
    assert dataset.reply(0, {"classes": np.array([[9, 8, 7, 6, 5, 4]])}) == np.array([9, 8, 7, 6, 5], "<f4").tobytes()


def test_a_model_that_takes_bytes_gets_the_file_and_calibration_on_the_same_images_is_told(caplog):
    folder("a.png")
    signature = Signature(inputs={"raw": Tensor(shape=[-1], dtype="uint8")})
    dataset = opened(model={"signature": signature, "calibration": [fingerprint(Path("set/a.png"))]})
    assert dataset.sample(0)["image"].tobytes() == Path("set/a.png").read_bytes()
    assert "calibrated on 1 of these very images" in caplog.text


def test_kaggles_imagenet_files_are_found_and_read():
    folder("ILSVRC/val/val_1.JPEG", "ILSVRC/val/val_2.JPEG")
    rows = "val_2,n00000030 5 1 90 72 n00000030 1 1 9 9 \nval_1,n00000020 0 0 8 6 \n"
    Path("set/LOC_val_solution.csv").write_text(f"ImageId,PredictionString\n{rows}")
    with pytest.raises(InputError, match=r"2 of 1000 classes.*dataset\.classes"):
        opened()
    Path("set/LOC_synset_mapping.txt").write_text("n00000010 ant\nn00000020 bee, wasp\nn00000030 cow\n")
    assert listing(opened()) == [("ILSVRC/val/val_2.JPEG", 2), ("ILSVRC/val/val_1.JPEG", 1)]


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("c.txt", "dog\nant\ncat\n"),
        ("c.csv", "id,name\n2,cat\n0,dog\n1,ant\n"),
        ("c.json", '["dog", "ant", "cat"]'),
        ("c.json", '{"2": ["n00000003", "cat"], "0": ["n00000001", "dog"]}'),
    ],
)
@pytest.mark.parametrize("rows", ["a.png cat\nb.png dog\n", "a,cat\nb,dog\n", "class,path\ncat,a.png\ndog,b.png\n"])
def test_a_map_may_name_the_classes_of_a_list(rows, name, classes):
    folder("a.png", "b.png")
    Path("map").write_text(rows)
    Path(name).write_text(classes)
    assert listing(opened(map="map", classes=name)) == [("a.png", 2), ("b.png", 0)]
