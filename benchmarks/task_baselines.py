"""Runs each task as people do without Loadstone. Every way takes the samples' text or files, in fp32, on all cores."""

import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from loadstone import Arrays
from loadstone.toolkit.registry import MODELS
from task_cases import CASES

SENTENCE_TRANSFORMERS = Path(__file__).parents[1] / ".peers/sentence-transformers/packages"
HAND_BATCHES = (16, 32, 64)
_PIPELINES = {
    "embedder": "feature-extraction",
    "reranker": "text-classification",
    "text-classifier": "text-classification",
    "token-classifier": "token-classification",
}

Way = Callable[[list[Arrays]], object]


def rates(task: str, samples: list[Arrays]) -> dict[str, float]:
    """Give each way's samples a second, after a warm-up."""
    from loadstone_suts.runtimes.pytorch import read_pretrained

    plugin = MODELS.find(task)
    model = plugin(plugin.Options(name=CASES[task].model))
    module = read_pretrained(model.checkpoint, model.network().head)
    make_ways = {"speech": _speech_ways, "detector": _detector_ways}.get(task, partial(_text_ways, task))
    found = {}
    for name, way in make_ways(module, model.checkpoint.file("config.json").parent).items():
        way(samples[: max(1, len(samples) // 16)])
        began = perf_counter()
        way(samples)
        found[name] = len(samples) / (perf_counter() - began)
    return found


def _texts(samples: list[Arrays], name: str = "text") -> list[str]:
    return [text.decode() for sample in samples for text in sample.get(name, ())]


def _text_ways(task: str, module: Any, folder: Path) -> dict[str, Way]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pipeline = transformers.pipeline(_PIPELINES[task], model=module, tokenizer=tokenizer, device="cpu")

    def piped(samples: list[Arrays]) -> object:
        texts, pairs = _texts(samples), _texts(samples, "text_pair")
        return pipeline(
            [{"text": text, "text_pair": pair} for text, pair in zip(texts, pairs, strict=True)] if pairs else texts
        )

    @torch.inference_mode()
    def batched(size: int, samples: list[Arrays]) -> None:
        """Sorts by tokens and pads each batch to its longest. It does no post-processing."""
        encoded = tokenizer(_texts(samples), _texts(samples, "text_pair") or None, truncation=True)
        rows = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
        rows.sort(key=lambda row: len(row["input_ids"]))
        for start in range(0, len(rows), size):
            module(**tokenizer.pad(rows[start : start + size], return_tensors="pt"))

    ways: dict[str, Way] = {"pipeline": piped, **{f"batch {size}": partial(batched, size) for size in HAND_BATCHES}}
    if task == "embedder" and SENTENCE_TRANSFORMERS.is_dir():
        sys.path.append(str(SENTENCE_TRANSFORMERS))
        from sentence_transformers import SentenceTransformer

        theirs = SentenceTransformer(str(folder), device="cpu")
        ways["sentence-transformers"] = lambda samples: theirs.encode(_texts(samples))
    return ways


def _speech_ways(module: Any, folder: Path) -> dict[str, Way]:
    import soundfile
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", model=str(folder), device="cpu")

    def piped(samples: list[Arrays], **settings: object) -> object:
        sounds = [soundfile.read(io.BytesIO(sample["audio"][0]), dtype="float32")[0] for sample in samples]
        return pipeline(sounds, generate_kwargs=settings)

    return {"pipeline": piped, "greedy pipeline": partial(piped, num_beams=1, language="en")}


def _detector_ways(module: Any, folder: Path) -> dict[str, Way]:
    import PIL.Image
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pipeline = transformers.pipeline("object-detection", model=module, image_processor=processor, device="cpu")
    return {
        "pipeline": lambda samples: pipeline([PIL.Image.open(io.BytesIO(sample["image"][0])) for sample in samples])
    }
