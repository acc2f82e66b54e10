"""Measures Offline throughput on a GPU, beside eager PyTorch in fp32, padded and one sample at a time."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import seeded_models
from comparison import alternate, measure, report
from loadstone.config.loading import Flags, load_run_config
from plain_loadgen import one_at_a_time

ROUNDS = 3
LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
HALF = {"precision": "fp16"}
GRAPHED = HALF | {"cuda_graphs": True}
OFFLINE = {"scenarios": {"Offline": {"min_duration": "2s"}}, "mode": "performance"}


def compare(
    title: str, dataset: str, model: dict[str, object], eager: Callable[[], float], variants: dict[str, object]
) -> None:
    results = {}

    def ours(name: str) -> float:
        results[name] = measure({"dataset": dataset, "model": model | variants[name], **OFFLINE})
        return results[name].score.value

    rates = alternate(ROUNDS, {"eager": eager, **{name: lambda name=name: ours(name) for name in variants}})
    for name in variants:
        report(f"{title}, {name}", "samples/s", rates[name], rates["eager"], least=1)
        (gpu,) = results[name].telemetry[0].gpus
        print(
            f"  {gpu.name}: {gpu.utilisation_percent:.0f}% busy, {results[name].gpu_joules_per_sample:.3g} J a sample"
        )


def eager_rate(network: torch.nn.Module, output: str, **inputs: np.ndarray) -> Callable[[], float]:
    network.cuda()

    def predict(index: int) -> np.ndarray:
        with torch.no_grad():
            tensors = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
            return network(**tensors)[output].cpu().numpy()

    return lambda: one_at_a_time(predict, 1, 150)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bert, resnet, tokens = Path(scratch, "bert"), Path(scratch, "resnet"), np.ones((1, 384), np.int64)
        eager = eager_rate(seeded_models.bert(bert, **LARGE), "start_logits", input_ids=tokens, attention_mask=tokens)
        variants = {"fp32": {}, "fp16": HALF, "fp16 as graphs": GRAPHED}
        compare("BERT-large", "squad", {"kind": "bert", "name": bert, "device": "cuda:0"}, eager, variants)
        eager = eager_rate(seeded_models.resnet50(resnet), "logits", pixel_values=np.ones((1, 3, 224, 224), np.float32))
        model = {"kind": "image", "name": resnet, "device": "cuda:0", "preprocess": "mlperf-pytorch"}
        variants = {"fp16": HALF, "fp16 as graphs, from bytes": GRAPHED | {"pixel_bytes": True}}
        compare("ResNet-50", "imagenet", model, eager, variants)
    rmc1 = load_run_config("dlrm-rmc1", Flags(overrides={"model.device": "cuda:0"})).config.document() | OFFLINE
    print(f"RMC1, fp32: {measure(rmc1).items.per_second:,.0f} items/s")


if __name__ == "__main__":
    main()
