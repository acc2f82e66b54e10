"""Our HTTP/2 client against h2's server, which refuses any breach of framing, flow control or header compression."""

import h2.config
import h2.connection
import h2.events
import pytest
from h2.settings import SettingCodes
from hypothesis import given
from hypothesis import strategies as st

from loadstone.dispatch.http2 import CANCEL, REFUSED_STREAM, Http2Client, Http2Error, header_block

REQUEST = [(":method", "POST"), (":scheme", "http"), (":path", "/echo"), (":authority", "localhost")]


class Pair:
    """Joins the client to a server that echoes each body, with its length as a trailer."""

    def __init__(self, window=65_535, cut=1 << 20, most_bytes=1 << 20, answers=True):
        self.server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.server.initiate_connection()
        self.server.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.written, self.ended, self.bodies, self.cut, self.answers = bytearray(), [], {}, cut, answers
        self.client = Http2Client(self.written.extend, self.ended.append, most_bytes)
        self.settle()

    def settle(self):
        while True:
            for event in self.server.receive_data(bytes(self.written)):
                self.handle(event)
            self.written.clear()
            if not (data := self.server.data_to_send()):
                return
            for start in range(0, len(data), self.cut):
                self.client.feed(data[start : start + self.cut])

    def handle(self, event):
        if isinstance(event, h2.events.DataReceived):
            self.bodies[event.stream_id] = self.bodies.get(event.stream_id, b"") + event.data
            self.server.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamEnded) and self.answers:
            body = self.bodies[event.stream_id]
            self.server.send_headers(event.stream_id, [(":status", "200")])
            self.server.send_data(event.stream_id, body, pad_length=len(body) % 3 or None)
            self.server.send_headers(event.stream_id, [("length", str(len(body)))], end_stream=True)


@given(
    st.lists(st.sampled_from([5, 6, 7, 999, 16_384, 70_000]), min_size=1, max_size=8),
    st.sampled_from([1000, 65_535, 1 << 20]),
    st.sampled_from([7, 4096, 1 << 20]),
    st.sampled_from([0, 40_000]),
)
def test_each_request_gets_its_own_reply_whatever_the_windows_and_the_reads(sizes, window, cut, header_bytes):
    pair = Pair(window, cut)
    block = header_block([*REQUEST, ("long", "x" * header_bytes)])
    bodies = [bytes([number]) * size for number, size in enumerate(sizes)]
    for body in bodies:
        pair.client.request(body, block, body)
    pair.settle()
    assert sorted(stream.owner for stream in pair.ended) == bodies and not pair.client.streams
    for stream in pair.ended:
        assert b"".join(stream.chunks) == stream.owner
        assert stream.headers == {b":status": b"200", b"length": b"%d" % len(stream.owner)}


def test_a_server_that_goes_away_refuses_only_what_it_had_not_taken():
    pair = Pair(answers=False)
    taken, refused = (pair.client.request(None, header_block(REQUEST), b"body") for _ in range(2))
    pair.settle()
    pair.server.close_connection(last_stream_id=taken.number)
    pair.settle()
    assert pair.ended == [refused] and refused.reset == REFUSED_STREAM and not pair.client.has_room


def test_a_reply_over_the_limit_is_reset():
    pair = Pair(most_bytes=10)
    stream = pair.client.request(None, header_block(REQUEST), b"x" * 12)
    pair.settle()
    assert pair.ended == [stream] and stream.reset == CANCEL


def test_an_http1_server_is_told_apart():
    with pytest.raises(Http2Error, match=r"not HTTP/2.*400 Bad"):
        Pair().client.feed(b"HTTP/1.1 400 Bad Request\r\n\r\n")
