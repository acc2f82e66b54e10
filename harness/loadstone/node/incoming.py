"""Counts the body that a connection is receiving, and says when reading must wait for room."""

from collections.abc import Callable
from time import monotonic

from loadstone.node.buffers import PATIENCE_SECONDS, Buffers, Uploads


class Incoming:
    """Counts one connection's large bodies against a share for uploads, one body at a time."""

    def __init__(self, buffers: Buffers, max_body: int, on_room: Callable[[], None]) -> None:
        # The share that counts the body now arriving. It is None unless that body is large.
        self.uploads: Uploads | None = None
        self.awaits_room = False
        self.last_grew = 0.0
        self._buffers = buffers
        self._max_body = max_body
        self._on_room = on_room
        self._counted = self._expected = self._reserved = 0

    def reserve(self, size: int) -> bool:
        """Say whether memory may be set aside for the whole of this body, and count it if so."""
        if size > self._buffers.reservable:
            return False
        self._buffers.reservable -= size
        self._reserved = size
        return True

    def end_reservation(self) -> None:
        self._buffers.reservable += self._reserved
        self._reserved = 0

    def count(self, size: int, declared_length: int | None) -> None:
        """Note that the body has grown to this size."""
        if self.uploads is None:
            self.uploads = self._buffers.uploads_for(declared_length)
            self._expected = declared_length or self._max_body
        self.uploads.used += size - self._counted
        self._counted, self.last_grew = size, monotonic()

    def wait_for_room(self, uploads: Uploads) -> None:
        """Take a place among the uploads that found the share full."""
        uploads.join(self)
        self.awaits_room = not uploads.admits(self)

    def end(self, uploads: Uploads, *, whole: bool) -> None:
        """Stop counting this body. The bytes of a whole one stay in the share until its exchange drops them."""
        freed, self._counted, self.uploads = self._counted, 0, None
        if whole:
            uploads.whole_bodies += 1
            freed = 0
        uploads.waiting.pop(self, None)
        self.resume_upload()
        uploads.release(freed)

    def missing_bytes(self) -> int:
        return self._expected - self._counted

    def resume_upload(self) -> None:
        if self.awaits_room:
            self.awaits_room = False
            self._on_room()

    def holds_up_others(self) -> bool:
        return self.uploads is not None and self.uploads.has_waiting_besides(self)

    def has_stalled(self, now: float) -> bool:
        """Say whether the body has stood still for too long while others wait for its room."""
        return now - self.last_grew > PATIENCE_SECONDS and self.holds_up_others()
