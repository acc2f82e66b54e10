"""Makes the replies of models that transcribe, and counts their wrong words as MLPerf does."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from loadstone import Arrays, InputError, Mean, Metric, require
from loadstone_datasets.outputs import as_texts, pick_output

# MLPerf's reply is an int64 for each character: its position here. Any other character is dropped.
_ALPHABET = " abcdefghijklmnopqrstuvwxyz'0123456789$%+-"
_POSITIONS = {letter: position for position, letter in enumerate(_ALPHABET)}
_MOST_JOINED = 3
# Past this share of letters that are not Latin, the text is not taken for English.
_FOREIGN_SHARE = 0.1


class Transcripts:
    """The reply is the transcript in UTF-8."""

    metrics = (Metric("wer", better="lower"), Metric("word_accuracy", better="higher"))
    outputs = ("transcript",)

    def __init__(self, references: Sequence[str], warn: Callable[[str], None]) -> None:
        require("scores", "jiwer", "whisper_normalizer")
        self._references, self._warn = references, warn
        if foreign := sum(not _is_latin(text) for text in references):
            self.allow_other_scripts(foreign)
        if blank := sum(not text.strip() for text in references):
            warn(f"{blank:,} transcript(s) are empty, so any word that is heard there counts as an error.")

    def allow_other_scripts(self, count: int) -> None:
        self._warn(
            f"{count:,} transcript(s) are not in Latin letters, so only their case and punctuation are ignored. Words "
            "are split at spaces, which makes `wer` mean little for a script that has none."
        )

    def reply(self, index: int, outputs: Arrays) -> bytes:
        texts = as_texts("transcript", pick_output(outputs, "transcript", text=True))
        if len(texts) != 1:
            raise InputError(f"a sound needs one transcript, but the reply has {len(texts)}")
        return self.encode(texts[0])

    def encode(self, text: str) -> bytes:
        return text.encode(errors="replace")

    def decode(self, reply: bytes) -> str:
        return reply.decode()

    def score(self, replies: Iterator[tuple[int, bytes]]) -> dict[str, float]:
        import jiwer
        from whisper_normalizer.english import EnglishTextNormalizer

        english = EnglishTextNormalizer()
        errors, words = [], 0
        for index, reply in sorted(replies):
            # The English rules would drop the marks that tell other scripts' words apart.
            normalise = english if _is_latin(self._references[index]) else _without_punctuation
            reference = normalise(self.decode(self.encode(self._references[index]))).split()
            joined = join_split_words(reference, normalise(self.decode(reply)).split())
            counts = jiwer.process_words(*map(" ".join, joined))
            errors.append(counts.substitutions + counts.deletions + counts.insertions)
            words += len(reference)
        if not words:
            self._warn("Nothing was scored, because the data's transcripts have no words.")
            return {}
        # Over the mean length, so that the rate is of all the words together.
        rates = [100 * count * len(errors) / words for count in errors]
        return {"wer": Mean(rates), "word_accuracy": Mean(100 - rate for rate in rates)}


class MlperfTranscripts(Transcripts):
    def allow_other_scripts(self, count: int) -> None:
        raise InputError(
            f"{count:,} transcript(s) are not in Latin letters, which are all that MLPerf scores. "
            "Give a table with the columns `audio` and `transcript` instead."
        )

    def encode(self, text: str) -> bytes:
        return np.array(
            [_POSITIONS[letter] for letter in text.lower().strip() if letter in _POSITIONS], "<i8"
        ).tobytes()

    def decode(self, reply: bytes) -> str:
        return "".join(_ALPHABET[position] for position in np.frombuffer(reply, "<i8"))


def _is_latin(text: str) -> bool:
    letters = [letter for letter in text if letter.isalpha()]
    foreign = sum(not letter.isascii() and "LATIN" not in unicodedata.name(letter, "") for letter in letters)
    return foreign <= _FOREIGN_SHARE * len(letters)


def _without_punctuation(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(" " if unicodedata.category(letter).startswith("P") else letter for letter in folded)


def join_split_words(reference: Sequence[str], heard: Sequence[str]) -> tuple[list[str], list[str]]:
    """Walks both lists in step, and makes one word of a few that spell the other list's word at that place."""
    sides = list(reference), list(heard)
    place = 0
    while place < min(map(len, sides)):
        for count, own, other in (
            (count, *order) for count in range(1, _MOST_JOINED + 1) for order in (sides, sides[::-1])
        ):
            if "".join(own[place : place + count]) == other[place]:
                own[place : place + count] = [other[place]]
                break
        place += 1
    return sides
