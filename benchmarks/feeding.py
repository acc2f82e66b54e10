"""Measures how many samples a second the host could give a GPU, with a stand-in device that takes no time."""

import tempfile
from pathlib import Path

from comparison import Setup, alternate, in_fresh_process, measure, report

MODELS = Path(__file__).with_name("feeding_models.py")
IMAGES_NEEDED, BERT_NEEDED = 20_000, 10_000


def run(setup: Setup) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(_write_checkpoints, Path(folder))
        bert = {"kind": f"{MODELS}:FedBert", "name": f"{folder}/bert"}
        image = {"kind": f"{MODELS}:FedImage", "name": f"{folder}/resnet", "preprocess": "mlperf-pytorch"}
        images = {"kind": "imagenet", "path": str(setup.images)}
        rates = alternate(
            setup.rounds,
            {
                "BERT": lambda: _offline(bert, {"kind": "squad", "path": str(setup.squad), "limit": 2000}, 50_000),
                "bytes": lambda: _offline(image | {"pixel_bytes": True}, images, 50_000),
                "floats": lambda: _offline(image, images, 15_000),
            },
        )
    return [
        report("BERT samples fed", "a second", rates["BERT"], [BERT_NEEDED] * setup.rounds, least=1),
        report("Images fed as bytes", "a second", rates["bytes"], [IMAGES_NEEDED] * setup.rounds, least=1),
        report("The same, against float32", "a second", rates["bytes"], rates["floats"], least=1),
    ]


def _write_checkpoints(folder: Path) -> None:
    import seeded_models

    seeded_models.bert(folder / "bert", hidden_size=32, num_hidden_layers=1, num_attention_heads=1)
    seeded_models.resnet50(folder / "resnet")


def _offline(model: dict[str, object], dataset: dict[str, object], samples: int) -> float:
    scenarios = {"Offline": {"min_duration": "0s", "min_queries": samples}}
    config = {"model": model | {"cuda_graphs": True}, "dataset": dataset, "engine": {"instances": 2}}
    return measure(config | {"mode": "performance", "scenarios": scenarios}).score.value
