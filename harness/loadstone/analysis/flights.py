"""Reads from one node's records whether requests queued at the node, or were held back by our window."""

import math
from dataclasses import dataclass

import numpy as np

from loadstone.trial.dispatch_settings import NodeSettings, WindowOrigin
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns

# Ratios of the mean round trip to that under a light load.
_QUEUED, _UNQUEUED = 1.5, 1.15
# A sized window holds at least half as many again as the node serves at once, so its requests take this much longer.
_OVERFILLED = 1.3
# A reported wait of this share of the round trip shows that the node had all the work that it could do.
_REPORTED_QUEUE = 0.25


@dataclass(frozen=True)
class Flights:
    """Sums up a node's answered requests. Times are means, in nanoseconds."""

    node: NodeSettings
    answered: int
    last_done: int
    round_trip: float
    send_wait: float
    # Some were held back because the window was full.
    window_filled: bool
    # The part of the round trip that load added, if that is beyond doubt.
    queueing: float | None
    # More in flight slowed nothing, so the node could have taken still more.
    had_room: bool
    reported_queue: bool
    # Sizing found the node full at this window, and the trial does not contradict that.
    sized_full: bool

    @property
    def node_was_full(self) -> bool:
        return self.reported_queue or self.queueing is not None or self.sized_full

    def window_warning(self) -> str:
        size, origin = self.node.window.size, self.node.window.origin
        effect = "set the rate" if self.had_room else "may have set the rate"
        remedy = "Raise that limit" if origin in (WindowOrigin.FILES, WindowOrigin.NODE) else "Raise that key"
        if origin is WindowOrigin.MOST:
            remedy = "The server may be faster than this"
        return (
            f"Loadstone's own limit of {size:,} in flight to {self.node.name} (nodes.max_in_flight) {effect}: requests "
            f"waited for it, with no sign that the server was full. It is {size:,} because {origin.value}. {remedy}."
        )


def flights_of(records: Columns, number: int, node: NodeSettings, concurrency: int | None) -> Flights | None:
    """Sum up one node's requests. `concurrency` is the most that the trial has outstanding, if it is a closed loop."""
    own = (records["node"] == number) & (records["status"] == Status.OK)
    if not own.any():
        return None
    order = np.argsort(records["sent"][own], kind="stable")
    issued, sent, done, queue = (records[name][own][order] for name in ("issued", "sent", "done", "queue"))
    round_trips = done - sent
    in_flight = np.arange(1, len(sent) + 1) - np.searchsorted(np.sort(done), sent, "right")
    light = round_trips[in_flight <= max(1, min(int(in_flight.max()), node.max_in_flight) // 4)]
    mean, unloaded = float(round_trips.mean()), float(light.mean())
    doubt = float(round_trips.std()) / math.sqrt(len(light))
    # A request was held back if it left only after an answer that came when it was already waiting.
    latest_answer = np.append(-1, np.sort(done))[np.searchsorted(np.sort(done), sent + 1_000_000, "right")]
    queued = mean > _QUEUED * unloaded and mean - unloaded > 3 * doubt
    reported_queue = bool(queue.min() >= 0 and queue.mean() > _REPORTED_QUEUE * mean)
    # A guarded window shrinks when requests queue at the node, and is then full at under its size.
    full = (in_flight >= 0.9 * node.max_in_flight) | (node.guarded and (queued or reported_queue))
    held = full & (latest_answer > issued + 1_000_000)
    unqueued = mean < _UNQUEUED * round_trips.min() or (abs(mean / unloaded - 1) < _UNQUEUED - 1 and doubt < mean / 4)
    # A busy machine can slow a sizing burst, and so make a node look full.
    missized = node.max_in_flight > 1 and held.any() and round_trips[held].mean() < _OVERFILLED * round_trips.min()
    return Flights(
        node,
        answered=len(sent),
        last_done=int(done.max()),
        round_trip=mean,
        send_wait=float((sent - issued).mean()),
        window_filled=bool(held.any()) and node.max_in_flight < (concurrency or math.inf),
        queueing=mean - unloaded if queued else None,
        had_room=bool(unqueued or (queue.min() >= 0 and queue.mean() < 0.02 * mean and mean < _QUEUED * unloaded)),
        reported_queue=reported_queue,
        sized_full=node.window.origin is WindowOrigin.SATURATES and not missized,
    )
