"""Rebuilds prompts from a Mooncake or Azure trace, which holds their times and lengths but no text."""

import math
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from loadstone import Turn
from loadstone_datasets.prompts.filler import Filler
from loadstone_datasets.prompts.rows import EXACT_KEYS, INPUT_LENGTH_KEYS, Row

BLOCK_TOKENS = 512


@dataclass(frozen=True, slots=True)
class TracedRequest:
    place: str
    # From any start. None in a trace of lengths alone.
    seconds: float | None
    input_tokens: int
    output_tokens: int
    # Equal ids stand for equal blocks of text.
    block_ids: Sequence[float | str]


def read_request(row: Row) -> TracedRequest:
    input_tokens, output_tokens = row.tokens(*INPUT_LENGTH_KEYS, least=0), row.tokens(*EXACT_KEYS, least=0)
    if input_tokens is None or output_tokens is None:
        raise row.error(
            "a length is missing. A request needs input_length and output_length, or ContextTokens and GeneratedTokens."
        )
    ids = row.nested("hash_ids")
    if ids is None:
        ids = []
    if not isinstance(ids, list) or not all(type(each) in (int, float, str) for each in ids):
        raise row.error(f"'hash_ids' is {ids!r:.60}. Write a list of whole numbers.")
    # A last, partial block may have no id.
    if ids and not input_tokens // BLOCK_TOKENS <= len(ids) <= math.ceil(input_tokens / BLOCK_TOKENS):
        raise row.error(
            f"{input_tokens:,} tokens have {len(ids):,} hash_ids. Give one for each block of {BLOCK_TOKENS} tokens."
        )
    return TracedRequest(row.place, _seconds(row), input_tokens, output_tokens, ids)


def _seconds(row: Row) -> float | None:
    if row.key("timestamp") is None:
        return None
    written = str(row.get("timestamp")).strip()
    is_mooncake = row.key("input_length") is not None
    try:
        if not is_mooncake:
            moment = datetime.fromisoformat(written)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if math.isfinite(milliseconds := float(written)):
            return milliseconds / 1000
    except (ValueError, OverflowError):
        pass
    form = "a number of milliseconds" if is_mooncake else "a time such as 2023-11-16 18:15:46.68"
    raise row.error(f"the timestamp is {written[:40]!r}. Write {form}.")


class TracePrompts:
    """Makes each prompt when it is sent, since together they may run to a gigabyte."""

    def __init__(self, requests: Sequence[TracedRequest], words: Sequence[str]) -> None:
        self._requests, self._words = requests, words
        users = Counter(block for request in requests for block in set(request.block_ids))
        numbers = {block: number for number, block in enumerate(block for block in users if users[block] > 1)}
        self._passage_count = len(numbers)
        # For each request, its blocks' passages up to the last shared one. None is a block that it alone has.
        self._passages: list[list[int | None]] = []
        self._shared_tokens = []
        for request in requests:
            passages = [numbers.get(block) for block in request.block_ids]
            while passages and passages[-1] is None:
                passages.pop()
            self._passages.append(passages)
            leading = len(list(takewhile(lambda passage: passage is not None, passages)))
            self._shared_tokens.append(min(leading * BLOCK_TOKENS, request.input_tokens))
        self._longest = max(request.input_tokens for request in requests)
        self.renew(secrets.randbits(64))

    def renew(self, salt: int) -> None:
        """Gives every shared block another text, which is the same in every worker that is given this salt."""
        self._filler = Filler(self._words, self._longest, self._passage_count, [salt])

    def turn(self, index: int) -> Turn:
        request, filler = self._requests[index], self._filler
        parts, left = [], request.input_tokens
        for passage in self._passages[index]:
            tokens = min(left, BLOCK_TOKENS)
            parts.append(filler.fresh(tokens) if passage is None else filler.passage(passage, tokens))
            left -= tokens
        if left:
            parts.append(filler.fresh(left))
        messages = [{"role": "user", "content": " ".join(parts)}]
        return Turn(messages, request.output_tokens, True, request.input_tokens, self._shared_tokens[index])
