"""Defines the base of the data sets whose replies are kept, scored, and compared with an earlier result's."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from loadstone import InputError, InputPath, Mean, Metric, Options, Prompts, read_lines
from loadstone_datasets.predictions import write_lines
from loadstone_datasets.prompts.messages import text_in

_OUTPUTS, _DIFFERENCES = "outputs.jsonl", "differences.jsonl"
_PROMPT_SHOWN = 300


class AgreementOptions(Options):
    agree_with: InputPath | None = None
    """An earlier result with an accuracy run. `agreement` is then the share of replies whose text is the same."""


@dataclass(frozen=True)
class Mark:
    """Holds the judgement of one reply."""

    expected: str
    # What was taken from the reply as its answer, if any was found.
    answer: str | None
    right: bool


class ScoredPrompts(Prompts):
    """A subclass calls `read_earlier` at the end of `open`, and overrides `mark` or `score_texts`."""

    options: AgreementOptions
    _earlier: list[str] | None = None

    def mark(self, index: int, text: str) -> Mark | None:
        return None

    def score_texts(self, texts: Mapping[int, str]) -> dict[str, float]:
        marks = [mark for index, text in texts.items() if (mark := self.mark(index, text))]
        if not marks:
            return {}
        if unanswered := sum(mark.answer is None for mark in marks):
            self.warn(
                f"No answer was found in {unanswered:,} of {len(marks):,} replies, which count as wrong. See "
                f"{_OUTPUTS}. If they were cut short, raise dataset.output_tokens."
            )
        return {"exact_match": Mean(100 * mark.right for mark in marks)}

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        texts = {index: reply.decode(errors="replace") for index, reply in sorted(replies)}
        write_lines(folder / _OUTPUTS, [self._output(index, text) for index, text in texts.items()])
        if not texts:
            return {}
        scores = self.score_texts(texts)
        if self._earlier is not None:
            scores["agreement"] = self._agreement(texts, self._earlier, folder)
        return scores

    def read_earlier(self) -> None:
        if (folder := self.options.agree_with) is None:
            return
        file = _outputs_file(folder)
        by_prompt = {}
        for number, line in read_lines(file):
            try:
                entry = json.loads(line)
                by_prompt[entry["prompt_digest"]] = str(entry["text"])
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{file}:{number}: this is not a reply as Loadstone saves it. Run that again."
                ) from None
        digests = list(map(self._digest, range(len(self))))
        if missing := [index for index, digest in enumerate(digests) if digest not in by_prompt]:
            raise InputError(
                f"dataset.agree_with: {file} has no reply to {len(missing):,} of these {len(self):,} prompts, such as "
                f"{self.locate(missing[0])}. Use the same data, dataset.limit and dataset.output_tokens as it did."
            )
        self._earlier = [by_prompt[digest] for digest in digests]
        self.metrics = (*self.metrics, Metric("agreement", better="higher"))

    def _digest(self, index: int) -> str:
        turn = self.conversation(index)[0]
        return hashlib.sha256(repr((turn.messages, turn.output_tokens, turn.body)).encode()).hexdigest()[:16]

    def _output(self, index: int, text: str) -> dict[str, object]:
        mark = self.mark(index, text)
        output = {"index": index, "place": self.locate(index), "prompt_digest": self._digest(index), "text": text}
        return {**output, **(asdict(mark) if mark else {})}

    def _agreement(self, texts: Mapping[int, str], earlier: list[str], folder: Path) -> float:
        differences: list[dict[str, object]] = [
            {
                "index": index,
                "place": self.locate(index),
                "prompt": text_in(dict(self.conversation(index)[0].messages[-1]))[:_PROMPT_SHOWN],
                "earlier": earlier[index],
                "text": text,
            }
            for index, text in texts.items()
            # Servers differ in whether they trim a reply.
            if text.strip() != earlier[index].strip()
        ]
        write_lines(folder / _DIFFERENCES, differences)
        if differences:
            self.warn(
                f"{len(differences):,} of {len(texts):,} replies differ from the earlier result's, the first at "
                f"{differences[0]['place']}. {_DIFFERENCES}, beside this result, sets them side by side."
            )
        return 100 * (len(texts) - len(differences)) / len(texts)


def after_reasoning(text: str) -> str:
    """Drops the thinking that some models write first. One that never finished thinking has said nothing."""
    answer = text.rpartition("</think>")[2]
    return "" if answer.lstrip().startswith("<think>") else answer


def _outputs_file(path: Path) -> Path:
    if path.is_file():
        return path
    for file in (path / _OUTPUTS, *sorted(path.glob(f"*/accuracy/{_OUTPUTS}"))):
        if file.is_file():
            return file
    raise InputError(f"dataset.agree_with: {path} holds no {_OUTPUTS}. Name the result of a run with --mode accuracy.")
