"""Names what set a language model's limit: queueing, prefill or decoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.analysis.token_phases import least_prefill, others_prefill, streaming_share
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import figure, rough_duration
from loadstone.trial.records import Columns, answered_rows
from loadstone.trial.result import Limit

# An estimated share this near a half does not tell the two phases apart.
_TOO_CLOSE = 0.05
_SPENT = {
    "harness": "was spent in the harness",
    "queue": "was spent queueing",
    "prefill": "went on prefill",
    "decode": "was spent decoding",
    "unknown": "passed before the send, for a reason that is not known",
}


def token_limit(records: Columns, broken: Sequence[Bound], held: str, cores: float | None) -> Limit:
    """Split the streams' time. `broken` has the worst bound first. A wait in the client is put down to `held`."""
    own = _answered(records)
    others, due = others_prefill(own), figures.due_times(own)
    prefill, stalled = least_prefill(own) + others.alongside, others.while_decoding
    to_first = {"harness": own["issued"] - due, "queue": own["first_token"] - own["sent"] - prefill, "prefill": prefill}
    to_first[held] = to_first.get(held, 0) + own["sent"] - own["issued"]
    decode = own["done"] - own["first_token"] - stalled
    parts = to_first | {"prefill": prefill + stalled, "decode": decode}
    total = float((own["done"] - due).mean())
    shares = {name: float(part.mean()) / total for name, part in parts.items()}

    if broken and broken[0].figure == "tpot":
        share = float(stalled.sum() / (stalled + decode).sum())
        by = "prefill" if share > 0.5 else "decode"
        message = f"About {figure(100 * share)}% of the time between tokens went on other requests' prefill."
        if not share:
            message = "Decoding set the time between tokens. Other requests' prefill was not seen to hold it up."
    elif broken:
        by, message = _cause_of_misses(broken[0], to_first if broken[0].figure == "ttft" else parts)
    else:
        by = max(shares, key=lambda name: shares[name])
        message = f"{figure(100 * shares[by])}% of the mean latency of {rough_duration(total / 1e9)} {_SPENT[by]}."
    return Limit(by=by, message=message, shares=shares, harness_cores=cores)


def busy_phase(records: Columns, cores: float | None) -> Limit:
    """Say on which phase a server that was kept full spent more of its time."""
    own = _answered(records)
    streaming = float((own["done"] - own["first_token"]).sum())
    decoding = streaming - float(others_prefill(own).while_decoding.sum())
    # Requests may each have a place of their own, or all wait while a batch of prompts is read.
    of_each = decoding / (streaming + float(least_prefill(own).sum()))
    nodes = [own["node"] == node for node in np.unique(own["node"])]
    running = np.mean([streaming_share(own["first_token"][each], own["done"][each]) for each in nodes])
    share = min(of_each, float(running) * decoding / streaming)
    message = f"The server was full. About {figure(100 * share)}% of its time went on decoding, the rest on prefill."
    by = "decode" if share > 0.5 else "prefill"
    return Limit(by=by if abs(share - 0.5) > _TOO_CLOSE else "model", message=message, harness_cores=cores)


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
        f"Of the {rough_duration(sum(means.values()) / 1e9)} {bound.name} of the requests that missed the bound, "
        f"{rough_duration(means[by] / 1e9)} {_SPENT[by]}."
    )


def _answered(records: Columns) -> Columns:
    own = answered_rows(records)
    # In process nothing is sent, and the time of issue stands in.
    return own | {"sent": np.maximum(own["sent"], own["issued"])}
