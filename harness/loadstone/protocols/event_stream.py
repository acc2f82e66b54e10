"""Splits the body of a server-sent event stream into its events' data."""

from codecs import BOM_UTF8

from loadstone.sdk.errors import InputError

# No token's event comes near this, so a longer one is a stream without line ends.
_MOST_EVENT_BYTES = 4 << 20


class EventSplitter:
    __slots__ = ("_after_return", "_unfinished")

    def __init__(self) -> None:
        self._unfinished = b""
        # The last piece ended in a carriage return, which may be half of a line end.
        self._after_return = False

    def feed(self, piece: bytes) -> list[bytes]:
        """Gives the data of each event that this piece completes. Raises InputError for an error event."""
        if self._after_return or b"\r" in piece:
            piece = self._with_plain_line_ends(piece)
        events = (self._unfinished + piece).split(b"\n\n")
        self._unfinished = events.pop()
        if len(self._unfinished) > _MOST_EVENT_BYTES:
            raise InputError(f"an event is over {_MOST_EVENT_BYTES:,} bytes long; it starts {self._unfinished[:40]!r}")
        found = []
        for event in events:
            # Nearly every event is one such line. 10 is a line feed, and is found faster as a number.
            if event[:6] == b"data: " and 10 not in event:
                found.append(event[6:])
            elif data := _data_of(event):
                found.append(data)
        return found

    def _with_plain_line_ends(self, piece: bytes) -> bytes:
        if not piece:
            return piece
        rest = piece.removeprefix(b"\n") if self._after_return else piece
        self._after_return = piece.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of(event: bytes) -> bytes:
    lines, is_error = [], False
    for line in event.removeprefix(BOM_UTF8).split(b"\n"):
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        # Older llama.cpp reports an error in a field of that name.
        if name in (b"data", b"error"):
            lines.append(value)
        is_error = is_error or name == b"error" or (name, value) == (b"event", b"error")
    data = b"\n".join(lines)
    if is_error:
        raise InputError(f"the stream reports an error: {data[:1000].decode(errors='replace')}")
    return data
