"""Writes the data and the config of each job whose growth is measured. No model takes any time."""

import json
import random
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import PIL.Image

from comparison import Setup

Config: TypeAlias = dict[str, object]

MODELS = Path(__file__).with_name("endurance_models.py")
FREE = {"model": {"kind": "synthetic", "latency": "0ms"}, "engine": {"max_batch": 64}}
FREE_LLM = {"model": {"kind": "synthetic-llm", "ttft": "0ms", "tpot": "0ms"}}
SCORED = {"mode": "accuracy", "scenarios": {"Offline": {"min_duration": "0s"}}}
BRIEF = {"sweep": {"concurrency": 4, "requests": 20}}


class Job(NamedTuple):
    title: str
    # The usual number of samples.
    usual: int
    prepare: Callable[[int, Path, Setup], Config]
    command: str = "run"


def offline(count: int, folder: Path, setup: Setup) -> Config:
    return FREE | {"scenarios": {"Offline": {"min_duration": "0s", "min_queries": count}}}


def server(count: int, folder: Path, setup: Setup) -> Config:
    return FREE | {"scenarios": {"Server": {"min_duration": f"{count // 5000}s", "qps": 5000, "latency_bound": "1s"}}}


def accuracy_log(count: int, folder: Path, setup: Setup) -> Config:
    return FREE | SCORED | {"dataset": {"kind": "synthetic", "count": count, "inputs": {"x": {"shape": [12_500]}}}}


def squad(count: int, folder: Path, setup: Setup) -> Config:
    text = json.dumps(json.loads(setup.squad.read_bytes())["data"])
    copies = [
        each for copy in range(count // 10_833) for each in json.loads(text.replace('"id": "', f'"id": "{copy}-'))
    ]
    (folder / "squad.json").write_text(json.dumps({"data": copies}))
    dataset = {"kind": "squad", "path": "squad.json", "tokenizer": "distilbert/distilbert-base-uncased-distilled-squad"}
    return FREE | SCORED | {"dataset": dataset, "model": FREE["model"] | {"outputs": {"logits": {"shape": [384, 2]}}}}


def table(count: int, folder: Path, setup: Setup) -> Config:
    columns, values = list("abcdefghij"), np.random.default_rng(0).random((count, 10))
    rows, header = np.column_stack([values, values.argmax(axis=1)]), ",".join([*columns, "label"])
    np.savetxt(folder / "rows.csv", rows, "%.6g", ",", header=header, comments="")
    return FREE | SCORED | {"dataset": {"path": "rows.csv", "inputs_from": {"x": columns}}}


def prompts(count: int, folder: Path, setup: Setup) -> Config:
    roles = ("user", "assistant", "user")
    with (folder / "chats.jsonl").open("w") as file:
        for number in range(count):
            messages = [{"role": role, "content": f"{number:06}" + " word" * 80} for role in roles]
            print(json.dumps({"messages": messages}), file=file)
    return FREE_LLM | BRIEF | {"dataset": {"kind": "prompts", "path": "chats.jsonl", "output_tokens": 8}}


def prompt_trace(count: int, folder: Path, setup: Setup) -> Config:
    draw = random.Random(0)
    with (folder / "trace.jsonl").open("w") as file:
        for number in range(count):
            blocks = [draw.randrange(count // 4), *range(count + 23 * number, count + 23 * number + 23)]
            lengths = {"input_length": 512 * len(blocks), "output_length": 8}
            print(json.dumps({"timestamp": 50 * number, **lengths, "hash_ids": blocks}), file=file)
    return FREE_LLM | {"dataset": {"kind": "prompts", "path": "trace.jsonl"}, "sweep": {"duration": "1s"}}


def arrival_trace(count: int, folder: Path, setup: Setup) -> Config:
    np.savetxt(folder / "times.txt", 1.8e9 + np.random.default_rng(0).exponential(0.001, count).cumsum(), "%.6f")
    return FREE | {"sweep": {"timestamps": "times.txt", "duration": "1s"}}


def speech(count: int, folder: Path, setup: Setup) -> Config:
    sounds = sorted((setup.data / "librispeech/test-clean").absolute().rglob("*.flac"))
    for number, sound in enumerate(islice(cycle(sounds), count)):
        (folder / f"{number}.flac").symlink_to(sound)
    (folder / "all.trans.txt").write_text("".join(f"{number} {'SOME WORDS ' * 10}\n" for number in range(count)))
    return SCORED | {"model": f"{MODELS}:Transcriber", "dataset": {"kind": "librispeech", "path": "."}}


def detection(count: int, folder: Path, setup: Setup) -> Config:
    PIL.Image.new("RGB", (64, 64)).save(folder / "image.jpg")
    instances = {
        "images": [{"id": number, "file_name": "image.jpg", "height": 64, "width": 64} for number in range(count)],
        "categories": [{"id": number, "name": f"thing {number}"} for number in range(80)],
        "annotations": [
            {"image_id": number // 7, "category_id": number % 80, "bbox": [number % 30, 5, 20, 20]}
            for number in range(7 * count)
        ],
    }
    (folder / "instances.json").write_text(json.dumps(instances))
    return SCORED | {"model": f"{MODELS}:Detector", "dataset": {"kind": "coco", "path": "instances.json"}}


def streams(count: int, folder: Path, setup: Setup) -> Config:
    dataset = {"kind": "synthetic-prompts", "input_tokens": 128, "output_tokens": 128}
    return FREE_LLM | {"dataset": dataset, "nodes": {"local": 1}, "sweep": {"concurrency": 8, "requests": count}}


LOADS = [
    Job("Offline", 500_000, offline),
    Job("Accuracy log of 100 MB", 1000, accuracy_log),
    Job("SQuAD", 10_833, squad),
    Job("Server", 300_000, server),
]
DATA = [
    Job("A table", 100_000, table),
    Job("Conversations", 20_000, prompts, "sweep"),
    Job("A trace of prompts", 12_000, prompt_trace, "sweep"),
    Job("A trace of arrivals", 100_000, arrival_trace, "sweep"),
    Job("Speech", 1633, speech),
    Job("Detection", 1525, detection),
    Job("Streams", 1000, streams, "sweep"),
]
