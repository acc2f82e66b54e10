"""Writes a connection's large replies in slices, and finds out whether its client still reads them."""

import asyncio
import socket
from time import monotonic

from loadstone.node.buffers import PATIENCE_SECONDS, Replies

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
        self._last_moved = 0.0

    def hold(self, reply: bytes) -> None:
        self._add(len(reply) + _REPLY_BYTES)

    def write(self, reply: bytes) -> bool:
        """Write more of a reply that is held, and say whether all of it has gone."""
        while not self.blocked and not self._transport.is_closing():
            start, self.offset = self.offset, self.offset + SLICE_BYTES
            self._transport.write(reply[start : self.offset])
            self._last_moved = monotonic()
            if self.offset >= len(reply):
                self.offset = 0
                self._release(len(reply) + _REPLY_BYTES)
                return True
        return False

    def write_piece(self, piece: bytes) -> None:
        """Write a part of a stream, less any first byte that `probe` sent."""
        start, self.offset = self.offset, 0
        self._transport.write(piece[start:])

    def block(self) -> None:
        self.blocked, self._in_transport = True, self._transport.get_write_buffer_size()
        self._add(self._in_transport)

    def unblock(self) -> None:
        self.blocked = False
        self._release(self._in_transport)

    def close(self) -> None:
        self._release(self.held)

    def has_stalled(self, now: float, idle_timeout: float, holds_up_uploads: bool) -> bool:
        """Say whether the client has left its replies unread for too long. That is sooner if others wait for it."""
        if not self.held:
            return False
        if (unsent := self._transport.get_write_buffer_size()) != self._last_unsent:
            self._last_unsent, self._last_moved = unsent, now
        still = now - self._last_moved
        model_held_up = min(still, self._replies.seconds_holding_up_the_model(now))
        if not self.blocked:
            # Its replies wait for an earlier one, which the model cannot give until they go.
            return model_held_up > 2 * PATIENCE_SECONDS
        if holds_up_uploads and still > PATIENCE_SECONDS:
            return True
        return still > idle_timeout or model_held_up > PATIENCE_SECONDS

    def probe(self) -> None:
        """Send the next reply's first byte, which is always the same. A closed socket answers with a reset."""
        if not self.offset and not self.blocked:
            self.offset = 1
            self._transport.write(b"H")

    def was_reset(self) -> bool:
        """Ask the socket, since the event loop does not notice a reset while it is neither reading nor writing."""
        client = self._transport.get_extra_info("socket")
        return client is None or bool(client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _add(self, size: int) -> None:
        if not self.held:
            self._last_moved = monotonic()
        self.held += size
        self._replies.used += size

    def _release(self, size: int) -> None:
        self.held -= size
        self._replies.release(size)
