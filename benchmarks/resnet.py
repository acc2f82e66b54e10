"""Times ResNet-50 Offline on real images, beside eager PyTorch at batch 1."""

from pathlib import Path

import numpy as np

from comparison import Setup, alternate, in_fresh_process, measure, report
from loadstone import Checkpoint, Description
from loadstone_datasets.imagenet.dataset import ImageNet, ImageNetOptions
from plain_loadgen import one_at_a_time

MODEL, RECIPE = "microsoft/resnet-50", "mlperf-pytorch"
SAMPLES, BASELINE_SAMPLES = 200, 80


def run(setup: Setup) -> list[bool]:
    def config(precision: str, **sections: object) -> dict[str, object]:
        model = {"kind": "image", "name": MODEL, "device": "cpu", "precision": precision, "preprocess": RECIPE}
        return {
            "dataset": {"kind": "imagenet", "path": setup.images},
            "model": model | {"calibration": setup.calibration},
            **sections,
        }

    def offline(precision: str) -> float:
        return measure(
            config(precision, scenarios={"Offline": {"min_duration": "0s", "min_queries": SAMPLES}})
        ).score.value

    rate = alternate(
        setup.rounds,
        {
            "fp32": lambda: offline("fp32"),
            "eager": lambda: in_fresh_process(_eager_rate, setup.images),
            "int8": lambda: offline("int8"),
        },
    )
    met = [
        report("ResNet-50 Offline, fp32", "samples/s", rate["fp32"], rate["eager"], least=1.6),
        report("ResNet-50 Offline, int8", "samples/s", rate["int8"], rate["eager"], least=2.7),
    ]
    fp32, int8 = (measure(config(precision, mode="accuracy")) for precision in ("fp32", "int8"))
    within = round(abs(int8.accuracy["top1"] - fp32.accuracy["top1"]), 6) <= 1
    print(
        f"ResNet-50 top-1 on {fp32.counts.ok:,} images: int8 {int8.accuracy['top1']:.2f} against fp32 "
        f"{fp32.accuracy['top1']:.2f}; target within 1 point: {'met' if within else 'MISSED'}"
    )
    return [*met, within]


def _eager_rate(images: Path) -> float:
    import torch

    from loadstone_suts.image.model import Image
    from loadstone_suts.runtimes.pytorch import read_pretrained

    dataset = ImageNet(ImageNetOptions(path=images, preprocess=RECIPE, limit=BASELINE_SAMPLES))
    dataset.warn = lambda text: None
    dataset.open(Description(name=MODEL))
    samples = [torch.from_numpy(dataset.sample(index)["pixel_values"]) for index in range(len(dataset))]
    network = read_pretrained(Checkpoint(MODEL), Image.head)

    def predict(index: int) -> np.ndarray:
        with torch.no_grad():
            return network(pixel_values=samples[index]).logits.argmax(1).float().numpy()

    return one_at_a_time(predict, len(samples), BASELINE_SAMPLES)
