"""Finds a model's tokenizer, and the words that it reads as one token each."""

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import BeforeValidator, TypeAdapter

from loadstone import Checkpoint, Description, InputError, InputPath, NameOrFolder
from loadstone_datasets.prompts.common_words import COMMON_WORDS

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FILE = "tokenizer.json"
# Byte-level and SentencePiece vocabularies each have a mark for the space before a word.
_WORD = re.compile("[\u0120\u2581 ]?([A-Za-z][a-z]{2,11})")
_MOST_CANDIDATES = 16_384
_FEWEST_WORDS = 100
_log = logging.getLogger("loadstone")


def _name_or_path(value: Any) -> Any:
    if str(value).endswith(".json"):
        return str(TypeAdapter(InputPath).validate_python(value))
    return TypeAdapter(NameOrFolder).validate_python(value)


TokenizerName: TypeAlias = Annotated[str, BeforeValidator(_name_or_path)]


class Vocabulary:
    """Counts tokens and chooses words, with the tokenizer that was named, or the model's if it is at hand, or none."""

    def __init__(self, named: str | None, model: Description) -> None:
        self._name = named or model.name
        self._is_named = named is not None
        self.tokenizer: Tokenizer | None = None
        if named is not None:
            self.tokenizer = _load(_named_file(named))
        elif model.tokenizer_json is not None:
            self.tokenizer = model.load_tokenizer()
        elif path := _local_file(model.name):
            self.tokenizer = _load(path)
        if self.tokenizer is None:
            _log.info("No tokenizer for %s is on this machine. dataset.tokenizer names one.", model.name)
        else:
            _log.info("Tokens are counted with the tokenizer of %s.", self._name)
            # A saved tokenizer may cut or pad every text to one length.
            self.tokenizer.no_truncation()
            self.tokenizer.no_padding()

    def count(self, text: str) -> int | None:
        if self.tokenizer is None:
            return None
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def words(self) -> list[str]:
        """Returns words that are one token each, both at the start of a text and after a space."""
        if self.tokenizer is None:
            return list(COMMON_WORDS)
        ids = self.tokenizer.get_vocab(with_added_tokens=False)
        # Low ids are the common words.
        matches = map(_WORD.fullmatch, sorted(ids, key=lambda token: (ids[token], token)))
        candidates = list(dict.fromkeys(match[1] for match in matches if match))[:_MOST_CANDIDATES]
        words = [word for word in candidates if self.count(f"{word} {word}") == 2]
        if len(words) >= _FEWEST_WORDS and self.count(" ".join(words)) == len(words):
            return words
        fault = f"the tokenizer of {self._name} does not read enough English words as one token each"
        if self._is_named:
            raise InputError(f"dataset.tokenizer: {fault}. Remove the key, and lengths are counted in words.")
        _log.info("Lengths are counted in words, since %s.", fault)
        return list(COMMON_WORDS)


def _named_file(name: str) -> Path:
    if name.endswith(".json"):
        return Path(name)
    if path := Checkpoint(name).file(_FILE):
        return path
    raise InputError(f"dataset.tokenizer: {name} has no {_FILE}. Name a model or a folder that has one.")


def _local_file(model: str) -> Path | None:
    """Looks in a folder of that name and in the hub's cache. A server chose the name, so nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    try:
        if model and Path(model, _FILE).is_file():
            return Path(model, _FILE)
        found = try_to_load_from_cache(model, _FILE)
    except (OSError, ValueError):
        # A name such as `llama3:8b` is no hub's, and a server's folder may be closed to this user.
        return None
    return Path(found) if isinstance(found, str) else None


def _load(path: Path) -> "Tokenizer":
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:
        # The library raises nothing narrower.
        raise InputError(
            f"{path} cannot be loaded as a tokenizer ({error}). Set dataset.tokenizer to a model's {_FILE}."
        ) from error
