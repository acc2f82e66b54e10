"""Chooses how many requests to keep in flight to a node, for `nodes.max_in_flight: auto`, with no I/O or clock."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeAlias

from loadstone.trial.dispatch_settings import NodeSettings, Window, WindowOrigin

# Sends this many at once, and gives each round trip, or None if any failed.
SendBurst: TypeAlias = Callable[[int], Sequence[float] | None]

LARGEST_WINDOW = 16384
# Samples vary and so do nodes, so a full window may use only this share of the timeout.
_TIMEOUT_SHARE = 0.25
# A node is fast if a lone request takes less than this.
_FAST_NODE_SECONDS = 0.005
# Windows that leave room for batching. More connections than that only slow a fast node down.
_FAST_NODE_WINDOW = 64
_SLOW_NODE_WINDOW = 256
# In a burst of this many, replies are too many for their scatter to hide a gain.
_CONCLUSIVE_BURST = 32
_LEAST_STREAM_GAIN = 1.08
# If like requests differ this much, some waited for two rounds of others, and a larger burst would only take longer.
_QUEUED_STREAMS = 2.5
# At a stated rate, the window lets replies take this many times as long as a lone one.
_SLOWDOWN = 8
# Connections are opened ahead for the requests that a pause of this length would pile up.
_PAUSE_SECONDS = 0.1


def usual_window(round_trip: float) -> int:
    return _FAST_NODE_WINDOW if round_trip < _FAST_NODE_SECONDS else _SLOW_NODE_WINDOW


def find_window(node: NodeSettings, timeout: float, send_burst: SendBurst) -> tuple[Window, int]:
    """Sends ever larger bursts while the node's rate grows. Gives the window, and how many the node serves at once."""
    count, mean, slowest = 1, node.round_trip, node.round_trip
    unloaded, doubted = node.round_trip, False
    while count < node.ceiling.size:
        # A node that serves one at a time must be able to finish the first burst.
        careful = doubted or (count == 1 and 4 * slowest > timeout / 2)
        larger = min(node.ceiling.size, count * (2 if careful else 4))
        if (round_trips := send_burst(larger)) is None:
            return Window(count, WindowOrigin.ERRORS), _served_at_once(count, mean, unloaded)
        gained = fmean(round_trips) / mean < math.sqrt(larger / count)
        count, mean, slowest = larger, fmean(round_trips), max(round_trips)
        unloaded = min(unloaded, mean)
        if not gained and (doubted or count >= _CONCLUSIVE_BURST or 2 * slowest > _TIMEOUT_SHARE * timeout):
            width = _served_at_once(count, mean, unloaded)
            rate = count / (2 * mean - unloaded)
            wanted = max(usual_window(unloaded), count // 2, 2 * node.width)
            size = min(wanted, int(rate * _longest_wait(unloaded, timeout)), node.ceiling.size)
            return Window(max(1, size), WindowOrigin.SATURATES), width
        doubted = not gained
    return node.ceiling, _served_at_once(count, mean, unloaded)


def find_stream_window(node: NodeSettings, send_burst: SendBurst) -> tuple[Window, int]:
    """Does the same for a language model, whose rate goes on growing a little with its batch long after it has slowed.

    No timeout limits this window, since a stream that waits behind live ones does not time out.
    """
    count, rate = 1, 1 / node.round_trip
    while count < node.ceiling.size:
        larger = min(node.ceiling.size, 4 * count)
        if (round_trips := send_burst(larger)) is None:
            return Window(count, WindowOrigin.ERRORS), count
        if larger / max(round_trips) < _LEAST_STREAM_GAIN * rate:
            # The surplus waits in the server, so that it never idles while we hear of an end.
            return Window(min(larger, 3 * count), WindowOrigin.SATURATES), count
        if max(round_trips) > _QUEUED_STREAMS * min(round_trips):
            first_round = sum(seconds < 1.5 * min(round_trips) for seconds in round_trips)
            return Window(larger, WindowOrigin.SATURATES), max(count, first_round)
        count, rate = larger, larger / max(round_trips)
    return node.ceiling, count


def fitted_to_concurrency(node: NodeSettings, concurrency: int) -> NodeSettings:
    """Gives the node a window that holds back none of a closed loop's requests that the node could start on."""
    if node.window.origin is WindowOrigin.GIVEN:
        return node
    if node.window.origin is WindowOrigin.SATURATES and node.max_in_flight < concurrency:
        return node
    return replace(node, window=_within_ceiling(node, concurrency))


def fitted_to_rate(node: NodeSettings, qps: float) -> NodeSettings:
    """Gives the node a window for this rate. By Little's law, it holds the rate times its round trip."""
    if node.window.origin in (WindowOrigin.GIVEN, WindowOrigin.SATURATES):
        return node
    needed = max(usual_window(node.round_trip), math.ceil(_SLOWDOWN * qps * node.round_trip))
    connections = math.ceil(qps * max(_SLOWDOWN * node.round_trip, _PAUSE_SECONDS))
    return replace(node, window=_within_ceiling(node, needed), guarded=True, connections=connections)


def open_to_streams(node: NodeSettings, qps: float) -> NodeSettings:
    """Holds back no stream of a stated rate. A server that would have slowed down would seem to have queued them."""
    if node.window.origin is WindowOrigin.GIVEN:
        return node
    return replace(node, window=node.ceiling, connections=math.ceil(qps * (node.round_trip + _PAUSE_SECONDS)))


class TimeoutGuard:
    """Shrinks a window that was never tried, once a node falls so far behind that requests would time out in it."""

    def __init__(self, node: NodeSettings, timeout: float) -> None:
        self._size = node.max_in_flight
        self._alarming_age = node.round_trip + (timeout - node.round_trip) / 16
        self._longest_wait = _longest_wait(node.round_trip, timeout)
        # Times, with the count of replies by then. The first is the last reading before any reply came.
        self._readings: deque[tuple[float, int]] = deque()

    def size(self, now: float, answered: int, oldest_age: float) -> int:
        readings = self._readings
        since = now - self._longest_wait
        while readings and (readings[0][1] == answered or (len(readings) > 1 and readings[1][0] < since)):
            readings.popleft()
        readings.append((now, answered))
        # Without replies there is no rate to go by, and holding requests back would only put off their failure.
        if oldest_age < self._alarming_age or len(readings) == 1:
            return self._size
        rate = (answered - readings[0][1]) / (now - readings[0][0])
        return max(1, min(self._size, int(rate * self._longest_wait)))


def _within_ceiling(node: NodeSettings, size: int) -> Window:
    return node.ceiling if size > node.ceiling.size else Window(size, WindowOrigin.LOAD)


def _longest_wait(round_trip: float, timeout: float) -> float:
    return max(_TIMEOUT_SHARE * timeout, 1.5 * round_trip)


def _served_at_once(count: int, mean: float, unloaded: float) -> int:
    """Estimates how many requests the node serves at once, from a burst of `count`."""
    # A burst is answered in rounds, and its mean round trip lies halfway between the first round's and the last's.
    return max(1, round(count / (2 * mean / unloaded - 1)))
