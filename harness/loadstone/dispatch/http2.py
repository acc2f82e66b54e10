"""Speaks the client's side of HTTP/2 (RFC 9113) for requests with one body and one reply. It does no I/O."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import hpack

Headers: TypeAlias = dict[bytes, bytes]

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
# A frame's length and type share the first four bytes. Its flags and its stream follow.
_FRAME = struct.Struct(">IBI")
_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_END_STREAM = _ACK = 1
_END_HEADERS, _PADDED, _PRIORITY = 4, 8, 32
_TABLE_SIZE, _ENABLE_PUSH, _MAX_STREAMS, _INITIAL_WINDOW, _MAX_FRAME = 1, 2, 3, 4, 5
_USUAL_WINDOW, _LARGEST = 65_535, 2**31 - 1
_SMALLEST_FRAME, _OUR_FRAME, _MOST_HEADER_BYTES, _MOST_REMEMBERED = 1 << 14, 1 << 20, 1 << 20, 64
REFUSED_STREAM, CANCEL = 7, 8


class Http2Error(Exception):
    """Says that the peer broke the protocol, after which the connection is of no use."""


@dataclass(slots=True, eq=False)
class Stream:
    # The caller's own.
    owner: Any
    number: int
    window: int
    unsent: bytes | memoryview
    # The reply's headers and trailers together, and its body.
    headers: Headers | None = None
    chunks: list[bytes] = field(default_factory=list)
    received: int = 0
    # The error code with which it was reset, by either side. REFUSED_STREAM means that the server never took it up.
    reset: int | None = None


def header_block(headers: Iterable[tuple[str, str]]) -> bytes:
    """Encodes headers without the dynamic table, so that the same bytes serve for every request."""
    return bytes(hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*header) for header in headers], huffman=False))


class Http2Client:
    def __init__(
        self, write: Callable[[bytes | memoryview], None], on_end: Callable[[Stream], None], most_bytes: int
    ) -> None:
        """`on_end` is called once for each stream that is not cancelled. A reply over `most_bytes` is reset."""
        self.streams: dict[int, Stream] = {}
        # False until the server's settings have come, and again once it has said that it is going away.
        self.open = self.going_away = False
        self._write, self._on_end, self._most_bytes = write, on_end, most_bytes
        self._next_number, self._most_streams = 1, _LARGEST
        self._window = self._stream_window = _USUAL_WINDOW
        self._frame_size = _SMALLEST_FRAME
        # The streams with more to send, oldest first.
        self._blocked: dict[int, Stream] = {}
        self._unread = bytearray()
        self._unacknowledged = 0
        self._decoder = hpack.Decoder(_MOST_HEADER_BYTES)
        self._remembered: dict[bytes, Headers] = {}
        # A block of headers that is not yet whole, and the flags of its first frame.
        self._block, self._block_flags = b"", 0
        self._table_update = b""
        settings = struct.pack(">HIHIHI", _ENABLE_PUSH, 0, _INITIAL_WINDOW, _LARGEST, _MAX_FRAME, _OUR_FRAME)
        write(_PREFACE + _frame(_SETTINGS, 0, 0, settings) + _window_update(_LARGEST - _USUAL_WINDOW))

    @property
    def has_room(self) -> bool:
        return self.open and len(self.streams) < self._most_streams

    def request(self, owner: Any, block: bytes, body: bytes) -> Stream:
        number, self._next_number = self._next_number, self._next_number + 2
        if self._next_number >= _LARGEST:
            self.open, self.going_away = False, True
        stream = self.streams[number] = Stream(owner, number, self._stream_window, body)
        if self._table_update:
            block, self._table_update = self._table_update + block, b""
        size = len(body)
        if (
            len(block) + size <= self._frame_size
            and size <= self._window
            and size <= stream.window
            and not self._blocked
        ):
            self._window -= size
            stream.unsent = b""
            self._write(_frame(_HEADERS, _END_HEADERS, number, block) + _frame(_DATA, _END_STREAM, number, body))
            return stream
        for start in range(0, len(block), self._frame_size):
            flags = _END_HEADERS if start + self._frame_size >= len(block) else 0
            self._write(
                _frame(_CONTINUATION if start else _HEADERS, flags, number, block[start : start + self._frame_size])
            )
        stream.unsent, self._blocked[number] = memoryview(body), stream
        self._send_blocked()
        return stream

    def cancel(self, stream: Stream) -> None:
        if self.streams.pop(stream.number, None):
            self._blocked.pop(stream.number, None)
            self._write(_frame(_RST_STREAM, 0, stream.number, CANCEL.to_bytes(4)))

    def feed(self, data: bytes) -> None:
        if self._unread:
            self._unread += data
            if len(self._unread) < _FRAME.size + int.from_bytes(self._unread[:3]):
                return
            data, self._unread = bytes(self._unread), bytearray()
        position, end = 0, len(data)
        while position + _FRAME.size <= end:
            length_and_type, flags, number = _FRAME.unpack_from(data, position)
            start = position + _FRAME.size
            if (stop := start + (length_and_type >> 8)) - start > _OUR_FRAME:
                raise Http2Error(f"the reply is not HTTP/2; it holds {data[position : position + 40]!r}")
            if stop > end:
                break
            try:
                self._take_frame(length_and_type & 0xFF, flags, number & _LARGEST, data[start:stop])
            except (struct.error, IndexError, hpack.HPACKError) as error:
                raise Http2Error(f"an HTTP/2 frame is malformed ({error})") from error
            position = stop
        if position < end:
            self._unread += data[position:]

    def _take_frame(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if kind == _DATA:
            self._take_data(flags, number, payload)
        elif kind in (_HEADERS, _CONTINUATION):
            self._take_headers(kind, flags, number, payload)
        elif kind == _WINDOW_UPDATE:
            (more,) = struct.unpack(">I", payload)
            if not number:
                self._window += more
            elif stream := self.streams.get(number):
                stream.window += more
            self._send_blocked()
        elif kind == _RST_STREAM and (stream := self.streams.get(number)):
            (stream.reset,) = struct.unpack(">I", payload)
            self._end(stream)
        elif kind == _PING and not flags & _ACK:
            self._write(_frame(_PING, _ACK, 0, payload))
        elif kind == _SETTINGS and not flags & _ACK:
            self._take_settings(payload)
        elif kind == _GOAWAY:
            self.open, self.going_away = False, True
            (last_taken,) = struct.unpack_from(">I", payload)
            for stream in [stream for stream in self.streams.values() if stream.number > last_taken]:
                stream.reset = REFUSED_STREAM
                self._end(stream)

    def _take_data(self, flags: int, number: int, payload: bytes) -> None:
        self._unacknowledged += len(payload)
        if self._unacknowledged > _LARGEST // 2:
            self._write(_window_update(self._unacknowledged))
            self._unacknowledged = 0
        if (stream := self.streams.get(number)) is None:
            return
        stream.chunks.append(payload := _unpadded(payload) if flags & _PADDED else payload)
        stream.received += len(payload)
        if stream.received > self._most_bytes:
            stream.reset = CANCEL
            self.cancel(stream)
            self._on_end(stream)
        elif flags & _END_STREAM:
            self._end(stream)

    def _take_headers(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if kind == _HEADERS:
            payload = _unpadded(payload) if flags & _PADDED else payload
            self._block, self._block_flags = payload[5:] if flags & _PRIORITY else payload, flags
        elif len(block := self._block + payload) > _MOST_HEADER_BYTES:
            raise Http2Error("the reply's headers are too large")
        else:
            self._block = block
        if not flags & _END_HEADERS:
            return
        # Even a cancelled stream's are decoded, since they may change the table.
        headers = self._remembered.get(self._block) or self._decode(self._block)
        if stream := self.streams.get(number):
            stream.headers = stream.headers | headers if stream.headers else headers
            if self._block_flags & _END_STREAM:
                self._end(stream)

    def _decode(self, block: bytes) -> Headers:
        """Decodes a block, and remembers it while the table that it refers to stays the same. Servers repeat theirs."""
        table = self._decoder.header_table.dynamic_entries
        before = list(table)
        headers = {bytes(name): bytes(value) for name, value in self._decoder.decode(block, raw=True)}
        if list(table) != before or len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        else:
            self._remembered[block] = headers
        return headers

    def _take_settings(self, payload: bytes) -> None:
        for name, value in struct.iter_unpack(">HI", payload):
            if name == _MAX_STREAMS:
                self._most_streams = value
            elif name == _MAX_FRAME:
                self._frame_size = max(_SMALLEST_FRAME, value)
            elif name == _TABLE_SIZE:
                # A change must be answered, and we use none of the table.
                self._table_update = b"\x20"
            elif name == _INITIAL_WINDOW:
                for stream in self.streams.values():
                    stream.window += value - self._stream_window
                self._stream_window = value
        self.open = not self.going_away
        self._write(_frame(_SETTINGS, _ACK, 0, b""))
        self._send_blocked()

    def _send_blocked(self) -> None:
        for stream in list(self._blocked.values()):
            if self._window <= 0:
                return
            while (size := min(len(stream.unsent), self._frame_size, self._window, stream.window)) > 0:
                piece, stream.unsent = stream.unsent[:size], stream.unsent[size:]
                self._window -= size
                stream.window -= size
                self._write(_FRAME.pack(size << 8 | _DATA, 0 if stream.unsent else _END_STREAM, stream.number))
                self._write(piece)
            if not stream.unsent:
                del self._blocked[stream.number]

    def _end(self, stream: Stream) -> None:
        if stream.unsent and stream.reset is None:
            # It was answered before it was all sent.
            self.cancel(stream)
        else:
            self.streams.pop(stream.number, None)
            self._blocked.pop(stream.number, None)
        self._on_end(stream)


def _frame(kind: int, flags: int, number: int, payload: bytes) -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, number) + payload


def _window_update(more: int) -> bytes:
    return _frame(_WINDOW_UPDATE, 0, 0, more.to_bytes(4))


def _unpadded(payload: bytes) -> bytes:
    return payload[1 : max(1, len(payload) - payload[0])]
