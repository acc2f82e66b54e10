"""Asks GSM8K's arithmetic problems, as the `gsm8k` data set."""

import re
from collections.abc import Iterator
from decimal import Decimal

from loadstone import InputFile
from loadstone_datasets.prompts.formats import read_rows
from loadstone_datasets.prompts.lengths import Tokens
from loadstone_datasets.prompts.questions import Question, QuestionOptions, Questions, required_text
from loadstone_datasets.prompts.scored import Mark, after_reasoning

_INSTRUCTION = "Solve this step by step. End with a line that holds #### and then the answer as a number."
# A hyphen after a word or a digit is no minus sign.
_NUMBER = r"(?:(?<![\w)])-)?\$?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\.)(?=\.\d))(?:\.\d+)?"
# In Markdown, `#### 1. Add them` is a heading.
_AFTER_MARK = re.compile(rf"####[\s*]*(?!\d{{1,2}}[.):][ \t]+\S)({_NUMBER})")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_BOXED = re.compile(rf"\\boxed\{{[^\d}}-]*({_NUMBER})")


class Gsm8kOptions(QuestionOptions):
    path: InputFile
    """JSON Lines or a table with `question` and `answer`, whose result follows `####` or stands alone."""
    output_tokens: Tokens = 512
    """The most tokens of a reply."""


class Gsm8k(Questions):
    """Arithmetic word problems for a language model, scored by the number that ends each reply."""

    Options = Gsm8kOptions
    options: Gsm8kOptions

    def read(self) -> Iterator[Question]:
        for row in read_rows(self.options.path, ["question", "answer"], None, self.warn):
            question = required_text(row, "question")
            _, marked, result = required_text(row, "answer").replace("\u2212", "-").rpartition("####")
            result = result.strip()
            if not marked and _THOUSANDS_OR_DECIMALS.fullmatch(result):
                raise row.error(f"the point in {result} may mark thousands. Write it without, or as `#### {result}`.")
            if not re.fullmatch(_NUMBER, result):
                raise row.error(f"the answer ends in {result[-40:]!r}. End it with #### and a number.")
            yield Question(row.place, f"{question}\n\n{_INSTRUCTION}", _plain(result))

    def mark(self, index: int, text: str) -> Mark:
        expected, answer = self.questions[index].answer, final_number(after_reasoning(text))
        return Mark(expected, answer, answer is not None and Decimal(answer) == Decimal(expected))


def final_number(text: str) -> str | None:
    """Finds the first number that is marked as the answer, or else the last in a box, or else the last of all."""
    text = text.replace("\u2212", "-").replace("{,}", ",").replace("\\$", "$").replace("\\!", "").replace("\\,", "")
    found = _AFTER_MARK.findall(text)[:1] or _BOXED.findall(text) or re.findall(_NUMBER, text)
    return _plain(found[-1]) if found else None


def _plain(number: str) -> str:
    return number.replace(",", "").replace("$", "")
