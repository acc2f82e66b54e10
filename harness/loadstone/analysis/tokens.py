"""Works out a language model's figures from a trial's records, and warns where they may mislead."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.config.bounds import BOUNDED_FIGURES, streamed_tokens
from loadstone.sdk.units import figure
from loadstone.trial.fault import UNKNOWN
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.trial.records import Columns, answered_rows
from loadstone.trial.result import ServerMetrics, Tokens
from loadstone.trial.token_rows import Counter

# A template may join with the text's ends, and chance may make two prompts start with one word.
_SPARE_TOKENS = 3
_LENGTH_TOLERANCE = 0.01
# Of all the input tokens or, for repeats, of the requests.
_NOTABLE_SHARE = 0.05
# No model makes a token in fewer nanoseconds.
_FASTEST_TOKEN = 20_000
# Text has about four bytes a token.
_FEW_BYTES, _TOKENS_A_CHUNK = 2, 1.25
_HIDDEN = (
    "It may count reasoning that it does not stream, which makes TPOT read low. Have it stream its reasoning, or "
    "report usage.completion_tokens_details.reasoning_tokens."
)
_CACHE_REMEDY = "Use more prompts than are sent, or synthetic-prompts, or turn the server's prefix cache off."


@dataclass
class TokenFigures:
    records: Columns
    generation: GenerationSettings

    @cached_property
    def answered(self) -> Columns:
        return answered_rows(self.records)

    def ttft(self) -> NDArray[Any]:
        """Give nanoseconds for each answered sample, or none without a stream."""
        timed = self.answered["first_token"] != UNKNOWN
        return self._measured("ttft", timed)

    def tpot(self) -> NDArray[Any]:
        """Give nanoseconds for each answered sample of several tokens, or none if any was not counted."""
        if not self.generation.stream or self._total("tokens_out") is None:
            return np.zeros(0)
        return self._measured("tpot", streamed_tokens(self.answered) > 1)

    def totals(self, seconds: float) -> Tokens:
        output, chunks, tpot = self._total("tokens_out"), self._total("chunks"), self.tpot()
        paced = tpot[tpot >= _FASTEST_TOKEN]
        return Tokens(
            input=self._total("tokens_in"),
            output=output,
            cached=self._total("tokens_cached"),
            output_per_second=None if output is None else output / seconds,
            output_per_second_per_user=1e9 / float(tpot.mean()) if len(paced) else None,
            per_chunk=output / chunks if output and chunks else None,
            source=self._source() if output else None,
        )

    def why_no_tpot(self) -> str | None:
        """Say why the time for a token cannot be told, if it cannot."""
        if self._total("tokens_out") is None:
            return "The server did not count every reply's tokens, and there is no tokenizer. Set dataset.tokenizer."
        if not len(tpot := self.tpot()):
            return "No reply had more than one token. Raise dataset.output_tokens."
        if self._bytes_a_token() < 1:
            return f"The server counted more tokens than it sent bytes of text. {_HIDDEN}"
        if np.median(tpot) < _FASTEST_TOKEN:
            return (
                "Most replies came all at once, so TTFT is their whole time and TPOT says nothing. Look for a proxy "
                "that buffers streams, or a stream interval as long as the reply."
            )
        return None

    def warnings(self, metrics: Sequence[ServerMetrics]) -> Iterator[str]:
        if not len(self.answered["status"]):
            return
        if self._total("tokens_out") is None:
            yield f"{self.why_no_tpot()} A chunk is not a token, so TPOT and tokens a second are unknown."
        elif len(self.tpot()) and (doubt := self.why_no_tpot()):
            yield doubt
        elif len(self.tpot()) and self._bytes_a_token() < _FEW_BYTES:
            yield f"The replies had only {figure(self._bytes_a_token())} bytes of text for each token. {_HIDDEN}"
        yield from self._other_lengths()
        yield from self._unasked_cache_hits(
            [node.prefix_hit_percent for node in metrics if node.prefix_hit_percent is not None]
        )

    def _measured(self, name: str, chosen: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(BOUNDED_FIGURES[name].measure(self.answered, figures.due_times(self.answered))[chosen])

    def _bytes_a_token(self) -> float:
        """Give infinity where there is a chunk for nearly every token, since those were plainly streamed."""
        tokens = float(streamed_tokens(self.answered).sum())
        if tokens < _TOKENS_A_CHUNK * self.answered["chunks"].sum():
            return math.inf
        return float(self.answered["text_bytes"].sum()) / tokens

    def _total(self, column: str) -> int | None:
        counts = self.answered[column]
        return int(counts.sum(dtype=np.int64)) if (counts != UNKNOWN).all() else None

    def _source(self) -> Literal["server", "tokenizer", "mixed"]:
        by_server = self.answered["counter"] == Counter.SERVER
        if by_server.all():
            return "server"
        return "mixed" if by_server.any() else "tokenizer"

    def _other_lengths(self) -> Iterator[str]:
        own = self.answered
        held = (own["asked_out"] != UNKNOWN) & (own["tokens_out"] != UNKNOWN)
        asked, got = own["asked_out"][held], own["tokens_out"][held]
        # Generated text does not always split again into the tokens that made it.
        leeway = np.where(own["counter"][held] == Counter.SERVER, 0, np.maximum(_SPARE_TOKENS, 0.05 * asked))
        if differing := int((np.abs(got - asked) > leeway).sum()):
            yield (
                f"{differing:,} of {len(asked):,} replies did not have the length that was asked for: the mean was "
                f"{figure(got.mean())} output tokens, not {figure(asked.mean())}. The server cannot be held to a "
                "length, or its context ran out. The figures count the tokens that came."
            )
        made = (own["asked_in"] != UNKNOWN) & (own["tokens_in"] != UNKNOWN) & (own["turn"] == 0)
        asked, got = own["asked_in"][made], own["tokens_in"][made] - (self.generation.template_tokens or 0)
        if len(asked) and np.abs(got - asked).mean() > max(_SPARE_TOKENS, _LENGTH_TOLERANCE * asked.mean()):
            yield (
                f"The prompts did not have the length that was asked for: less its template, the server counted "
                f"{figure(got.mean())} input tokens on average, not {figure(asked.mean())}. Set dataset.tokenizer to "
                "the model's own, and check that the server does not cut prompts short."
            )

    def _unasked_cache_hits(self, prefix_hit_percents: Sequence[float]) -> Iterator[str]:
        own, total = self.answered, self._total("tokens_in")
        # A later turn shares all that came before it with its own conversation.
        shared = own["shared_in"] + (self.generation.template_tokens or 0) + _SPARE_TOKENS
        meant = np.where(own["turn"] > 0, own["tokens_in"], np.minimum(shared, own["tokens_in"]))
        reported = own["tokens_cached"] != UNKNOWN
        if total and reported.any():
            # Some servers leave the count out when it is 0.
            hits = own["tokens_cached"].clip(0)
            share, unasked = hits.sum() / total, (hits - meant).clip(0).sum() / total
        elif total and prefix_hit_percents:
            share = float(np.mean(prefix_hit_percents)) / 100
            unasked = share - meant.sum() / total
        else:
            yield from self._repeats()
            return
        if unasked > _NOTABLE_SHARE:
            yield (
                f"{figure(100 * share)}% of the input tokens were hits in the server's prefix cache, though the "
                f"workload does not ask for that many, so prefill had less to do. {_CACHE_REMEDY}"
            )

    def _repeats(self) -> Iterator[str]:
        own = self.answered
        # A prompt that was made to a length is new each time.
        firsts = own["index"][(own["turn"] == 0) & (own["asked_in"] == UNKNOWN)]
        if (repeats := len(firsts) - len(np.unique(firsts))) > _NOTABLE_SHARE * len(own["index"]):
            yield (
                f"{repeats:,} of {len(own['index']):,} requests repeated an earlier prompt, and the server does not "
                f"say whether its prefix cache had them. {_CACHE_REMEDY}"
            )
