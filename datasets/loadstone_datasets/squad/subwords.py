"""Gives SQuAD's features and answers for a tokenizer that is not WordPiece."""

from collections.abc import Sequence
from typing import NamedTuple

from loadstone import Description, InputError, WordPiece


class Frame(NamedTuple):
    """Holds the special tokens around a question and its context."""

    before: list[int]
    between: list[int]
    after: list[int]


class Subwords:
    def __init__(self, model: Description) -> None:
        self.text = model.tokenizer_json
        self._tokenizer = model.load_tokenizer()
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # As in MLPerf, a special token's name in a passage is plain text.
        self._tokenizer.encode_special_tokens = True
        pair = self._tokenizer.encode("a", "b")
        question, context = ([place for place, part in enumerate(pair.sequence_ids) if part == own] for own in (0, 1))
        if not (question and context and question[-1] + 1 < context[0]):
            raise InputError(f"the tokenizer of {model.name} cannot join two texts. Choose another checkpoint.")
        self.frame = Frame(
            pair.ids[: question[0]], pair.ids[question[-1] + 1 : context[0]], pair.ids[context[-1] + 1 :]
        )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

    def trim(self, original: str, ids: Sequence[int]) -> str:
        """Returns the part of the original words that these tokens cover, or all if they cannot be aligned."""
        predicted = self._tokenizer.decode(list(ids)).strip()
        start = original.lower().find(predicted.lower())
        return original[start : start + len(predicted)] if predicted and start >= 0 else original


def frame_of(tokenizer: WordPiece | Subwords) -> Frame:
    if isinstance(tokenizer, Subwords):
        return tokenizer.frame
    first, separator = map(tokenizer.vocabulary.index, (tokenizer.first, tokenizer.separator))
    return Frame([first], [separator], [separator])
