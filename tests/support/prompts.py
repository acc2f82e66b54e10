"""Opens the data sets of prompts, and writes their files."""

import json
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer

from loadstone import Checkpoint, Description
from loadstone_datasets.prompts.dataset import PromptFile
from loadstone_datasets.prompts.synthetic import SyntheticPrompts

GPT2, SMOLLM, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"


@cache
def tokenizer(name):
    return Tokenizer.from_file(str(Checkpoint(name).file("tokenizer.json")))


def token_ids(name, text):
    return tokenizer(name).encode(text, add_special_tokens=False).ids


def generated(model="m", **options):
    dataset = SyntheticPrompts(SyntheticPrompts.Options(**options))
    dataset.open(Description(name=model))
    return dataset


def from_file(content, name="prompts", **options):
    """The content is a path, text, or a list of entries for JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(entry) + "\n" for entry in content)
    if not isinstance(content, Path):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = PromptFile(PromptFile.Options(path=content if isinstance(content, Path) else name, **options))
    dataset.open(Description(name="m"))
    return dataset


def text(dataset, index=0, turn=0):
    return dataset.conversation(index)[turn].messages[-1]["content"]


def first_turns(dataset):
    return [dataset.conversation(index)[0] for index in range(len(dataset))]
