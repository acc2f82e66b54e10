"""Reads conversations or a trace from a file, as the `prompts` data set."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field, model_validator

from loadstone import Count, Description, Duration, InputError, InputFile, Metric, Options, Turn, fingerprint
from loadstone_datasets.prompts.conversations import Conversation, ConversationReader, holds_text
from loadstone_datasets.prompts.formats import read_rows
from loadstone_datasets.prompts.images import Images
from loadstone_datasets.prompts.lengths import Length, Tokens, draw
from loadstone_datasets.prompts.messages import Exchange, is_blank, text_in
from loadstone_datasets.prompts.rows import INPUT_LENGTH_KEYS, Row
from loadstone_datasets.prompts.scored import AgreementOptions, Mark, ScoredPrompts, after_reasoning
from loadstone_datasets.prompts.traces import TracedRequest, TracePrompts, read_request
from loadstone_datasets.prompts.vocabulary import TokenizerName, Vocabulary
from loadstone_datasets.spread import spread

_USUAL_CEILING = 256


class Columns(Options):
    text: str | None = None
    """The column or key that holds the prompt. Without it, one with a usual name, or the only one."""
    image: str | None = None
    """The column or key that names an image to send with it."""


class PromptFileOptions(AgreementOptions):
    path: InputFile
    """Lines of text, OpenAI messages or batches, ShareGPT, a table, or a Mooncake or Azure trace."""
    output_tokens: Length | None = None
    """The exact length to ask of each reply. Else the row's own, its reference reply's, or at most 256."""
    turns: Count | None = None
    """The most turns of a conversation to send. Without it, all."""
    think_time: Duration = 0.0
    """The wait from a reply to its conversation's next turn."""
    max_input_tokens: Tokens | None = None
    """Leaves out the conversations whose first request is longer, such as those that overflow the model's context."""
    limit: Count | None = None
    """Uses only this many conversations, spread evenly over the file. Of a trace, it uses the first."""
    tokenizer: TokenizerName | None = None
    """A model on the hub, a folder or a tokenizer.json. Else the served model's, if it is on this machine."""
    inputs_from: Columns = Columns()
    """Where a row has its prompt and its image, such as `{text: question, image: photo}`."""
    expected: str | None = None
    """The column or key with the right reply, or a list of them, for `exact_match`. Without it, `expected`."""
    header_line: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """A table's line of column names, or 0 for none, which names them 1, 2 and so on. Without it, it is looked for."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_that_make_text(cls, value: Any) -> Any:
        for key in ("input_tokens", "prefix"):
            if isinstance(value, dict) and key in value:
                raise ValueError(
                    f"{key} shapes generated prompts, and a file's are sent as they are. Remove it, or use "
                    "`kind: synthetic-prompts` with no path. To leave out long prompts, set max_input_tokens."
                )
        return value


class PromptFile(ScoredPrompts):
    """A file of prompts or conversations for a language model, or a trace of their times and lengths."""

    Options = PromptFileOptions
    options: PromptFileOptions

    def __init__(self, options: PromptFileOptions) -> None:
        super().__init__(options)
        # Of a trace, only the first requests are then read.
        self.reads_whole = options.limit is None

    def open(self, model: Description) -> None:
        options = self.options
        self.think_time = options.think_time
        self._vocabulary = Vocabulary(options.tokenizer, model)
        self.tokenizer = self._vocabulary.tokenizer
        self._expected: dict[int, list[str]] = {}
        self._trace: TracePrompts | None = None
        self._conversations: list[list[Turn]] = []
        self._places: list[str] = []
        columns = [name for name in (options.inputs_from.text, options.inputs_from.image) if name is not None]
        rows = read_rows(options.path, columns, options.header_line, self.warn)
        if (first := next(rows, None)) is None:
            raise InputError(f"{options.path} holds no prompts. Add some.")
        if first.key(*INPUT_LENGTH_KEYS) and not (columns or holds_text(first)):
            self._open_trace(chain([first], rows))
        else:
            self._open_conversations(chain([first], rows))
        if self._trace and options.agree_with:
            raise InputError("dataset.agree_with: a trace's prompts are new at each send. Use a file of text.")
        self.read_earlier()

    def __len__(self) -> int:
        return len(self._places)

    def conversation(self, index: int) -> list[Turn]:
        return [self._trace.turn(index)] if self._trace else self._conversations[index]

    def begin_trial(self, salt: int) -> None:
        if self._trace:
            self._trace.renew(salt)

    def mark(self, index: int, text: str) -> Mark | None:
        if not (expected := self._expected.get(index)):
            return None
        answer = after_reasoning(text).strip()
        return Mark(" or ".join(expected), answer, _comparable(answer) in map(_comparable, expected))

    def locate(self, index: int) -> str:
        return self._places[index]

    def fingerprint(self) -> str:
        # What is sent also depends on the images, and on the tokenizer that measured the references.
        digest = hashlib.sha256()
        for turns in self._conversations:
            digest.update(repr(turns).encode())
        if self._expected:
            digest.update(repr(self._expected).encode())
        if self._trace:
            for request in self._requests:
                digest.update(repr(replace(request, place="")).encode())
        return fingerprint(digest.hexdigest(), self.think_time)

    def _open_conversations(self, rows: Iterable[Row]) -> None:
        options = self.options
        reader = ConversationReader(options.inputs_from.text, options.inputs_from.image, self.warn)
        found = [conversation for row in rows for conversation in reader.read(row)]
        self._report_left_out([each.row.place for each in found if not each.exchanges], "with an empty prompt")
        found = [each for each in found if each.exchanges]
        if options.max_input_tokens:
            found = list(self._short_enough(found, options.max_input_tokens))
        self._require_any(len(found))
        found = spread(found, options.limit, "conversations", self.warn)
        drawn = self._drawn_outputs(sum(len(each.exchanges) for each in found))
        images = Images(options.path.parent)
        self._measured = self._assumed = 0
        for conversation in found:
            turns = []
            for exchange in conversation.exchanges[: options.turns]:
                tokens, exact = (next(drawn), True) if drawn else self._own_output(conversation, exchange)
                messages = [images.embed(conversation.row, message) for message in exchange.messages]
                turns.append(Turn(messages, tokens, exact, body=conversation.body))
            if expected := self._expected_in(conversation):
                self._expected[len(self._conversations)] = expected
            self._conversations.append(turns)
            self._places.append(conversation.row.place)
        if self._expected:
            self.metrics = (Metric("exact_match", better="higher"),)
            if unscored := len(found) - len(self._expected):
                self.warn(
                    f"{unscored:,} of {len(found):,} rows have no expected reply, and are left out of exact_match."
                )
        elif options.expected:
            raise InputError(
                f"dataset.expected: no row of {options.path} has a value for '{options.expected}'. Check the name."
            )
        if self._measured:
            logging.getLogger("loadstone").info(
                "Replies are asked to be as long as those in %s. dataset.output_tokens overrides that.",
                options.path.name,
            )
        if self._assumed:
            self.warn(
                f"Where {options.path.name} gives a reply no length, at most {_USUAL_CEILING} tokens are assumed. "
                "dataset.output_tokens overrides that."
            )

    def _expected_in(self, conversation: Conversation) -> list[str]:
        row = conversation.row
        value = row.get(self.options.expected or "expected")
        # A CSV cell holds a list as JSON.
        if isinstance(value, str) and value.startswith('["'):
            value = row.nested(self.options.expected or "expected")
        replies = [each for each in (value if isinstance(value, list) else [value]) if not is_blank(each)]
        if replies and len(conversation.exchanges) > 1:
            raise row.error(
                "this has an expected reply and several turns, but only first turns are scored. Keep one user message."
            )
        # A column of whole numbers with a gap in it is saved as floats.
        return [str(int(each)) if isinstance(each, float) and each.is_integer() else str(each) for each in replies]

    def _own_output(self, conversation: Conversation, exchange: Exchange) -> tuple[int, bool]:
        if conversation.output_tokens:
            return conversation.output_tokens, conversation.exact
        if tokens := self.count_tokens(exchange.reference):
            self._measured += 1
            return tokens, True
        self._assumed += 1
        return _USUAL_CEILING, False

    def _short_enough(self, conversations: list[Conversation], most: int) -> Iterator[Conversation]:
        too_long = []
        for conversation in conversations:
            tokens = self.count_tokens("\n\n".join(map(text_in, conversation.exchanges[0].messages)))
            if tokens is None:
                raise InputError("dataset.max_input_tokens needs a tokenizer to count with. Set dataset.tokenizer.")
            if tokens > most:
                too_long.append(conversation.row.place)
            else:
                yield conversation
        self._report_left_out(too_long, f"over {most:,} input tokens")

    def _open_trace(self, rows: Iterable[Row]) -> None:
        self.generated = True
        requests = self._choose_requests(rows)
        self._require_any(len(requests))
        times = [request.seconds for request in requests if request.seconds is not None]
        if times:
            if untimed := next((request for request in requests if request.seconds is None), None):
                raise InputError(f"{untimed.place}: this request has no timestamp, though others do. Add one.")
            if any(later < earlier for earlier, later in pairwise(times)):
                self.warn(f"The times in {self.options.path.name} are out of order, and were sorted.")
                requests.sort(key=lambda request: request.seconds or 0)
                times.sort()
            self.times = [time - times[0] for time in times]
        if drawn := self._drawn_outputs(len(requests)):
            requests = [replace(request, output_tokens=next(drawn)) for request in requests]
        self._requests = requests
        self._places = [request.place for request in requests]
        self._trace = TracePrompts(requests, self._vocabulary.words())

    def _choose_requests(self, rows: Iterable[Row]) -> list[TracedRequest]:
        limit, most = self.options.limit, self.options.max_input_tokens
        requests: list[TracedRequest] = []
        empty, too_long = [], []
        for request in map(read_request, rows):
            # Requests spread over the file would come at another rate, and share fewer blocks.
            if len(requests) == limit:
                self.warn(f"Only the first {limit:,} requests of the trace were used.")
                break
            if not request.input_tokens or not request.output_tokens:
                empty.append(request.place)
            elif most and request.input_tokens > most:
                too_long.append(request.place)
            else:
                requests.append(request)
        self._report_left_out(empty, "with a length of 0")
        if most:
            self._report_left_out(too_long, f"over {most:,} input tokens")
        return requests

    def _drawn_outputs(self, count: int) -> Iterator[int] | None:
        if self.options.output_tokens is None:
            return None
        return map(int, draw(self.options.output_tokens, (count,), np.random.default_rng(0)))

    def _report_left_out(self, places: list[str], which: str) -> None:
        if len(places) == 1:
            self.warn(f"1 row {which} was left out: {places[0]}.")
        elif places:
            self.warn(f"{len(places):,} rows {which} were left out. The first is {places[0]}.")

    def _require_any(self, count: int) -> None:
        if not count:
            remedy = "Raise dataset.max_input_tokens." if self.options.max_input_tokens else "Fill in its rows."
            raise InputError(f"{self.options.path} has no prompt left to send. {remedy}")


def _comparable(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")
