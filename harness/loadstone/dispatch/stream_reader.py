"""Passes the body of a successful reply on piece by piece, as it arrives on one HTTP/1.1 connection."""

from collections.abc import Callable

from loadstone.dispatch.reply_reader import LENGTH_HEADERS, ReplyReader
from loadstone.sdk.errors import InputError


class StreamReader(ReplyReader):
    """Set `on_piece` as a request is sent. The reply then ends as any other does, with an empty body."""

    # It raises InputError for a piece that shows the stream to be broken.
    on_piece: Callable[[bytes], None]
    _streaming = False

    def feed_end(self, *, clean: bool) -> None:
        if not self._streaming:
            super().feed_end(clean=clean)
        elif clean and LENGTH_HEADERS.isdisjoint(self._headers):
            self._end_stream(keep_alive=False)
        else:
            self._refuse(f"the stream was cut short after {self.received:,} bytes")

    def _takes_stream(self) -> bool:
        if not self._streaming:
            # Servers label their streams in many ways, but never a whole reply as anything but JSON.
            is_json = self._headers.get(b"content-type", b"").startswith(b"application/json")
            if not self._chunks or is_json or self._parser.get_status_code() != 200:
                return False
            self._streaming = True
        try:
            self.on_piece(b"".join(self._chunks))
        except InputError as error:
            self._refuse(str(error))
            return True
        self._chunks.clear()
        if self._complete:
            self._end_stream(keep_alive=self._keep_alive)
        return True

    def _end_stream(self, *, keep_alive: bool) -> None:
        self._streaming = False
        self._on_reply(*self._take_reply(), keep_alive)
