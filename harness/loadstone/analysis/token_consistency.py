"""Judges TEST06, which shows that the tokens that LoadGen was told of are those that a reply holds."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loadstone.trial.loadgen_logs import accuracy_log_entries
from loadstone.trial.result import Reason

# What MLCommons' script takes the end token to be.
_ASSUMED_END_TOKEN = 2


@dataclass
class TokenConsistency:
    """Counts the sampled replies, and those that fail each check."""

    sampled: int = 0
    # None in Offline, which has no first tokens.
    other_first_token: int | None = None
    repeated_end: int = 0
    other_length: int = 0

    def reasons(self) -> Iterator[Reason]:
        if not self.sampled:
            message = "LoadGen sampled no replies, so nothing was checked."
            yield Reason(code="test06_empty", message=message, fix="See mlperf_log_detail.txt, and run again.")
        for count, code, fault, fix in (
            (
                self.other_first_token,
                "test06_first_token",
                "do not start with the tokens that were timed as their first",
                "Check that the server streams the reply's own tokens.",
            ),
            (
                self.repeated_end,
                "test06_end_token",
                "end in several end tokens",
                "Stop at the first, and force no length.",
            ),
            (
                self.other_length,
                "test06_length",
                "do not have the length that LoadGen was told",
                "LoadGen takes no count under 2, so use prompts whose replies are longer than one token.",
            ),
        ):
            if count:
                yield Reason(code=code, message=f"{count:,} of {self.sampled:,} sampled replies {fault}.", fix=fix)


def check_tokens(folder: Path, special_tokens: Collection[int], *, timed_first_tokens: bool) -> TokenConsistency:
    """Check a run's accuracy log. Any special token is taken for an end token."""
    found = TokenConsistency(other_first_token=0 if timed_first_tokens else None)
    end_tokens = set(special_tokens) or {_ASSUMED_END_TOKEN}
    for entry in accuracy_log_entries(folder):
        reply, first = bytes.fromhex(entry["data"]), bytes.fromhex(entry.get("token_data", ""))
        ids = np.frombuffer(reply, "<i4").tolist()
        found.sampled += 1
        if found.other_first_token is not None and not (first and reply.startswith(first)):
            found.other_first_token += 1
        if len(ids) > 1 and ids[-1] == ids[-2] and ids[-1] in end_tokens:
            found.repeated_end += 1
        if len(ids) != entry.get("token_count"):
            found.other_length += 1
    return found
