"""Names what set a language model's limit: queueing, prefill or decoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import figure, rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Limit

_PHASES = {"harness": "in the harness", "queue": "queueing", "prefill": "in prefill", "decode": "decoding"}
# Above this share of decoding's time, the stalls in it are what broke a bound.
_STALLED_SHARE = 0.3
# A gap of this many times the usual one is a stall.
_STALL_GAPS = 3


def token_limit(
    records: Columns, broken: Sequence[Bound], gaps_ms: dict[str, float] | None, held: str, cores: float | None
) -> Limit:
    """Split the streams' time. `broken` has the worst bound first. A wait in the client is put down to `held`."""
    own = {name: column[records["status"] == Status.OK] for name, column in records.items()}
    prefill, due = least_prefill(own), figures.due_times(own)
    parts = {"harness": own["issued"] - due, "queue": own["first_token"] - own["sent"] - prefill, "prefill": prefill}
    parts[held] = parts.get(held, 0) + own["sent"] - own["issued"]
    to_first_token = dict(parts)
    parts["decode"] = own["done"] - own["first_token"]
    total = float((own["done"] - due).mean())
    shares = {name: float(part.mean()) / total for name, part in parts.items()}

    if broken and broken[0].figure == "tpot":
        by, message = _slow_decoding(gaps_ms)
    elif broken:
        counted = to_first_token if broken[0].figure == "ttft" else parts
        by, message = _cause_of_misses(broken[0], counted)
    else:
        by = max(shares, key=lambda name: shares[name])
        message = f"{figure(100 * shares[by])}% of the mean latency of {rough_duration(total / 1e9)} {_spent(by)}."
    return Limit(by=by, message=message, shares=shares, harness_cores=cores)


def busy_phase(records: Columns, cores: float | None) -> Limit:
    """Say on which phase a server that was kept full spent more of its time."""
    own = {name: column[records["status"] == Status.OK] for name, column in records.items()}
    prefill, decode = least_prefill(own), own["done"] - own["first_token"]
    # Requests decode side by side, but prefill takes the whole device for as long as it lasts.
    share = min(1.0, float(prefill.sum()) / len(np.unique(own["node"])) / float(own["done"].max()))
    if share > 0.5 and prefill.sum() > decode.sum():
        by, message = "prefill", "The server was full, and a request's prefill took longer than its decoding."
    elif share <= 0.5:
        by, message = "decode", f"The server was full, and prefill took at most {figure(100 * share)}% of its time."
    else:
        by, message = "model", "The server was full. Whether prefill or decoding set its rate cannot be told."
    return Limit(by=by, message=message, harness_cores=cores)


def least_prefill(answered: Columns) -> NDArray[Any]:
    """Estimate each sample's time to its first token on an idle server, in nanoseconds. The rest of it was a wait.

    No prompt takes longer than a longer one did, nor longer than a shorter one did in proportion to their lengths.
    """
    waits = (answered["first_token"] - answered["sent"]).astype(float)
    lengths = np.maximum(answered["tokens_in"], answered["asked_in"]) - answered["tokens_cached"].clip(0)
    distinct, groups = np.unique(lengths.clip(1), return_inverse=True)
    fastest = np.full(len(distinct), np.inf)
    np.minimum.at(fastest, groups, waits)
    by_longer = np.minimum.accumulate(fastest[::-1])[::-1]
    by_shorter = np.minimum.accumulate(fastest / distinct) * distinct
    return np.asarray(np.minimum(by_longer, by_shorter)[groups])


def _cause_of_misses(bound: Bound, parts: dict[str, NDArray[Any]]) -> tuple[str, str]:
    whole = np.sum(list(parts.values()), axis=0)
    slowest = whole >= min(bound.limit * 1e9, figures.percentile(np.sort(whole), bound.percentile))
    means = {name: float(part[slowest].mean()) for name, part in parts.items()}
    work = {name: mean for name, mean in means.items() if name in ("prefill", "decode")}
    waits = {name: mean for name, mean in means.items() if name not in work}
    # Unless the work alone breaks the bound, less waiting would have kept it, however small a share that is.
    causes = work if sum(work.values()) > bound.limit * 1e9 else waits
    by = max(causes, key=lambda name: causes[name])
    return by, (
        f"Of the {rough_duration(sum(means.values()) / 1e9)} {bound.figure} of the requests that missed the bound, "
        f"{rough_duration(means[by] / 1e9)} {_spent(by)}."
    )


def _slow_decoding(gaps_ms: dict[str, float] | None) -> tuple[str, str]:
    if not gaps_ms:
        return "decode", "Decoding was too slow for the bound."
    usual, mean, longest = (gaps_ms[name] / 1000 for name in ("p50", "mean", "p99"))
    if usual > mean / 10 and mean - usual > _STALLED_SHARE * mean and longest > _STALL_GAPS * usual:
        return "prefill", (
            f"Chunks usually came {rough_duration(usual)} apart, but stalls of {rough_duration(longest)} took the mean "
            f"to {rough_duration(mean)}. They are taken to be other requests' prefill, which holds decoding up."
        )
    return "decode", f"Decoding set the pace: chunks came {rough_duration(mean)} apart on average."


def _spent(phase: str) -> str:
    return f"was spent {_PHASES[phase]}" if phase in _PHASES else "passed before the send, for a reason not known"
