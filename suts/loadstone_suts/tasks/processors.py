"""Loads a checkpoint's tokenizer or processor with transformers, from files that are fetched only once."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from loadstone import Arrays, Checkpoint, InputError

# What a checkpoint may have in place of tokenizer.json.
_OLDER_SETTINGS = ("special_tokens_map.json", "added_tokens.json")
_OLDER_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "bpe.codes",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_PROCESSOR_SETTINGS = ("preprocessor_config.json", "processor_config.json")


def read_tokenizer(checkpoint: Checkpoint, **options: object) -> Any:
    # This comes first, since the hub is not asked for it once tokenizer.json is in the cache.
    checkpoint.file("tokenizer_config.json")
    if not checkpoint.file("tokenizer.json"):
        _fetch(checkpoint, _OLDER_SETTINGS)
        # Given no vocabulary, transformers would make an empty tokenizer and say nothing.
        if not _fetch(checkpoint, _OLDER_VOCABULARIES):
            raise InputError(f"{checkpoint.name} has no tokenizer. Save one beside its weights.")
    return _read(checkpoint, "AutoTokenizer", "tokenizer", options)


def read_processor(checkpoint: Checkpoint, auto_class: str) -> Any:
    """Returns the image processor or the feature extractor."""
    if not any(map(checkpoint.file, _PROCESSOR_SETTINGS)):
        raise InputError(
            f"{checkpoint.name} has no preprocessor_config.json. Save its processor beside the weights, "
            "with `save_pretrained`."
        )
    return _read(checkpoint, auto_class, "processor", {})


def read_settings(checkpoint: Checkpoint) -> Any:
    """Returns config.json with the defaults of its architecture filled in."""
    return _read(checkpoint, "AutoConfig", "config", {})


def as_result(outputs: Arrays) -> SimpleNamespace:
    """Returns a network's outputs in the form that a processor's post-processing reads."""
    import transformers

    return SimpleNamespace(**transformers.BatchFeature(dict(outputs), tensor_type="pt"))


def _fetch(checkpoint: Checkpoint, filenames: Sequence[str]) -> list[str]:
    return [filename for filename in filenames if checkpoint.file(filename)]


def _read(checkpoint: Checkpoint, auto_class: str, noun: str, options: dict[str, object]) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    config = checkpoint.file("config.json")
    assert config is not None
    try:
        return getattr(transformers, auto_class).from_pretrained(config.parent, trust_remote_code=False, **options)
    except Exception as error:
        # Where a library is missing, the message holds the command that installs it.
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"the {noun} of {checkpoint.name} cannot be loaded: {reason}") from error
