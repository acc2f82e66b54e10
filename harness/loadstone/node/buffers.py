"""Divides `serve.max_buffered` into shares, and counts what each holds.

A request's bytes pass through three stages: uploading, queued for the model, and an unread reply. Each stage has its
own share and waits only for the next one, so that no stage can deadlock another.
"""

import logging
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from loadstone.node.body_memory import BodyMemory

_log = logging.getLogger("loadstone")

# Any connection may read this much of a request, so that health checks and small requests never wait for room.
SMALL_READ = 16 << 10
_LARGE_READ = 256 << 10
# Bodies above this have a share of their own, so that a few stalled ones cannot hold up ordinary requests.
_LARGE_BODY = 4 << 20
# While others wait for its room, a client may stand still for this long.
PATIENCE_SECONDS = 3.0


class Share:
    """Counts the bytes that one stage holds. The request that fills it may take it past its size."""

    def __init__(self, size: int, contents: str) -> None:
        self.size = max(1, size)
        self.contents = contents
        self.used = 0
        self.waits = 0

    def count_wait(self) -> None:
        if not self.waits:
            _log.warning(
                "serve.max_buffered has no more room for %s, so requests wait. Raise it if memory allows.",
                self.contents,
            )
        self.waits += 1


class Uploader(Protocol):
    def missing_bytes(self) -> int: ...

    def resume_upload(self) -> None: ...


class Uploads(Share):
    """Counts bodies, from their first bytes until they are decoded."""

    def __init__(self, size: int, contents: str) -> None:
        super().__init__(size, contents)
        # The bodies that are whole, and so will make room with no more reading.
        self.whole_bodies = 0
        # The uploads that have had to pause, oldest first. Each keeps its place until its body ends.
        self.waiting: dict[Uploader, None] = {}

    def admits(self, uploader: Uploader) -> bool:
        if self.used < self.size:
            return True
        # When unfinished bodies fill the share, the oldest reads on. Otherwise none of them could ever finish.
        return not self.whole_bodies and next(iter(self.waiting), uploader) is uploader

    def join(self, uploader: Uploader) -> None:
        if uploader not in self.waiting:
            self.waiting[uploader] = None
            if not self.admits(uploader):
                self.count_wait()

    def has_waiting_besides(self, uploader: Uploader) -> bool:
        return any(other is not uploader for other in self.waiting)

    def release(self, size: int) -> None:
        self.used -= size
        self.advance()

    def advance(self) -> None:
        """Resume as many uploads as there is room to finish."""
        room = self.size - self.used
        for uploader in self.waiting:
            if not self.admits(uploader):
                return
            uploader.resume_upload()
            room -= uploader.missing_bytes()
            if room <= 0:
                return


class Replies(Share):
    """Counts the replies that their clients have yet to read."""

    def __init__(self, size: int, contents: str) -> None:
        super().__init__(size, contents)
        self._waiting: list[Callable[[], None]] = []
        self._waiting_since = 0.0

    def when_room(self, proceed: Callable[[], None]) -> None:
        if self.used < self.size:
            proceed()
            return
        if not self._waiting:
            self._waiting_since = monotonic()
        self._waiting.append(proceed)
        self.count_wait()

    def release(self, size: int) -> None:
        self.used -= size
        while self._waiting and self.used < self.size:
            self._waiting.pop()()

    def seconds_holding_up_the_model(self, now: float) -> float:
        return now - self._waiting_since if self._waiting else 0.0


class Buffers:
    def __init__(self, total: int) -> None:
        self.small_uploads = Uploads(total // 8, "small bodies")
        self.large_uploads = Uploads(total // 8, "large bodies")
        self.queued = Share(total // 2, "queued requests")
        self.replies = Replies(total // 4, "unread replies")
        self.shares = self.small_uploads, self.large_uploads, self.queued, self.replies
        # What may be set aside for bodies before they have come, so that they can be read straight into place.
        self.reservable = total // 16
        self.body_memory = BodyMemory(self.reservable)
        # Every connection reads into this, and has parsed it before the next one reads.
        self.large_read = memoryview(bytearray(_LARGE_READ))
        self.small_read = self.large_read[:SMALL_READ]

    def uploads_for(self, length: int | None) -> Uploads:
        return self.large_uploads if length is None or length > _LARGE_BODY else self.small_uploads
