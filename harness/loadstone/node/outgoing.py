"""The writing side of a connection: large replies in slices, and finding out whether the client is still there."""

import asyncio
import socket
from time import monotonic

from loadstone.node.buffers import Replies

# A transport is handed no more than this at a time, because what it holds cannot all be counted.
SLICE_BYTES = 256 << 10
# About what a waiting reply costs beyond its text.
_REPLY_BYTES = 512


class Outgoing:
    """Counts a connection's unsent bytes against the share for replies."""

    def __init__(self, transport: asyncio.Transport, replies: Replies) -> None:
        self.blocked = False
        self.held = 0
        # How much of the next reply the transport already has.
        self.offset = 0
        self._transport = transport
        self._replies = replies
        self._in_transport = self._last_unsent = 0
        self._moved = 0.0

    def hold(self, reply: bytes) -> None:
        self._add(len(reply) + _REPLY_BYTES)

    def write(self, reply: bytes) -> bool:
        """Write on in a reply that is held, and say whether all of it has gone."""
        while not self.blocked and not self._transport.is_closing():
            start, self.offset = self.offset, self.offset + SLICE_BYTES
            self._transport.write(reply[start : self.offset])
            self._moved = monotonic()
            if self.offset >= len(reply):
                self.offset = 0
                self._release(len(reply) + _REPLY_BYTES)
                return True
        return False

    def block(self) -> None:
        self.blocked, self._in_transport = True, self._transport.get_write_buffer_size()
        self._add(self._in_transport)

    def unblock(self) -> None:
        self.blocked = False
        self._release(self._in_transport)

    def close(self) -> None:
        self._release(self.held)

    def still_for(self, now: float) -> float:
        """For how long the client has taken nothing of what is held for it."""
        if (unsent := self._transport.get_write_buffer_size()) != self._last_unsent:
            self._last_unsent, self._moved = unsent, now
        return now - self._moved if self.held else 0.0

    def probe(self) -> None:
        """Send the next reply's first byte, which is always the same. A closed socket answers with a reset."""
        if not self.offset and not self.blocked:
            self.offset = 1
            self._transport.write(b"H")

    def was_reset(self) -> bool:
        """The event loop does not notice a reset while it is neither reading nor writing."""
        peer = self._transport.get_extra_info("socket")
        return peer is None or bool(peer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _add(self, size: int) -> None:
        if not self.held:
            self._moved = monotonic()
        self.held += size
        self._replies.used += size

    def _release(self, size: int) -> None:
        self.held -= size
        self._replies.release(size)
