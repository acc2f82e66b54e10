"""A node among clients that flood it, stall, never read or leave."""

import gzip
import signal
import socket
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from support.nodes import Wire, exchange, get, node, post
from support.runs import wait_until

INFER = "/v2/models/m/infer"
MIB = 1 << 20
MODEL = """
import pathlib, time, loadstone, numpy

class Logged(loadstone.Model):
    '''Logs each first value. Waits while `hold` exists. Answers a negative number with that many bytes.'''

    def predict(self, batch):
        first = int(batch["x"].flat[0])
        with open("seen", "a") as seen:
            print(first, file=seen)
        while pathlib.Path("hold").exists():
            time.sleep(0.005)
        return {"x": numpy.ones((1, -first), "u1")} if first < 0 else batch
"""


def start(folder, **serve):
    Path(folder, "logged.py").write_text(MODEL)
    serve = {"model": "m", "max_body": "16MiB", "max_buffered": "16MiB", **serve}
    return node("logged.py:Logged", folder=folder, serve=serve, engine={"instances": 1, "max_batch": 1})


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with start(folder := tmp_path_factory.mktemp("node")) as process:
        process.hold, process.seen = folder / "hold", folder / "seen"
        yield process


@pytest.fixture
def served(running):
    running.seen.write_text("")
    yield running
    running.hold.unlink(missing_ok=True)
    wait_until(lambda: metric(running, "loadstone_buffered_bytes") == metric(running, "loadstone_in_flight") == 0)


def metric(served, name, share=None):
    families = text_string_to_metric_families(get(served.url, "/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if share is None or sample.labels["share"] == share)


def payload(first, size=4):
    return struct.pack("<i", first) * (size // 4)


def request(first, size=4, *, items=1, path=INFER, gzipped=False):
    head = (
        b'{"inputs":[{"name":"x","datatype":"INT32","shape":[%d,%d],"parameters":{"binary_data_size":%d}}],'
        b'"parameters":{"binary_data_output":true}}' % (items, size // 4 // items, size)
    )
    body, length = head + payload(first, size), f"Inference-Header-Content-Length: {len(head)}"
    return post(path, gzip.compress(body), length, "Content-Encoding: gzip") if gzipped else post(path, body, length)


def answer(reply):
    assert reply.status == 200, reply.body
    return reply.body[int(reply.headers["Inference-Header-Content-Length"]) :]


def resident(served):
    return psutil.Process(served.pid).memory_info().rss


@pytest.mark.parametrize("reset", [True, False], ids=["reset", "close"])
def test_queued_work_is_dropped_when_its_client_leaves_but_not_on_a_half_close(served, reset):
    served.hold.touch()
    with Wire(served.url) as first, Wire(served.url) as last:
        first.send(request(1))
        wait_until(served.seen.read_text)
        node_process = psutil.Process(served.pid)
        files = node_process.num_fds()
        with ExitStack() as stack:
            for number in range(10):
                wire = stack.enter_context(Wire(served.url))
                wire.send(request(100 + number, 12, items=3) + request(200 + number))
                if reset:
                    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            wait_until(lambda: metric(served, "loadstone_in_flight") == 21)
        wait_until(lambda: node_process.num_fds() <= files)
        last.send(request(2))
        last.socket.shutdown(socket.SHUT_WR)
        assert last.socket.recv(1, socket.MSG_PEEK) == b"H"
        served.hold.unlink()
        assert (answer(first.reply()), last.file.readline()) == (payload(1), b"HTTP/1.1 200 OK\r\n")
        assert last.file.read().endswith(payload(2))
    assert served.seen.read_text().split() == ["1", "2"]


@pytest.mark.parametrize(
    ("size", "count", "gzipped"),
    [
        (MIB, 80, False),
        pytest.param(6 * MIB, 14, False, marks=pytest.mark.full),
        pytest.param(4 * MIB, 20, True, marks=pytest.mark.full),
    ],
)
def test_honest_clients_past_the_total_wait_and_are_all_answered(served, size, count, gzipped):
    served.hold.touch()
    before, waits = resident(served), metric(served, "loadstone_buffer_waits_total")
    sent = request(7, size, gzipped=gzipped)
    with ThreadPoolExecutor(count) as clients:
        right = [clients.submit(lambda: answer(exchange(served.url, sent)) == payload(7, size)) for _ in range(count)]
        try:
            wait_until(lambda: metric(served, "loadstone_buffered_bytes", "queued requests") >= 8 * MIB)
            wait_until(lambda: gzipped or metric(served, "loadstone_buffer_waits_total") >= waits + count / 2)
            assert get(served.url, "/v2/health/live").status == 200
            assert resident(served) - before < 64 * MIB
        finally:
            served.hold.unlink()
        assert all(client.result() for client in right)


def test_stalled_uploads_and_a_client_that_never_reads_are_bounded_and_make_way(served):
    before, all_but_a_byte = resident(served), request(1, 15 * MIB)[:-1]

    def upload(wire):
        with suppress(OSError):
            wire.send(all_but_a_byte)

    with ExitStack() as stack, ThreadPoolExecutor(10) as clients:
        stalled, *others = [stack.enter_context(Wire(served.url)) for _ in range(10)]
        upload(stalled)
        for wire in others:
            clients.submit(upload, wire)
        try:
            assert answer(exchange(served.url, request(2, MIB))) == payload(2, MIB)
            stack.enter_context(Wire(served.url)).send(request(-4 * MIB) * 50)
            wait_until(lambda: metric(served, "loadstone_buffered_bytes", "unread replies") >= 4 * MIB)
            assert resident(served) - before < 64 * MIB
            assert answer(exchange(served.url, request(3))) == payload(3)
            assert len(served.seen.read_text().split()) < 20
            refusal = stalled.reply()
            assert (refusal.status, "serve.max_buffered" in refusal.json()["error"]) == (503, True)
        finally:
            for wire in others:
                wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                wire.socket.shutdown(socket.SHUT_RDWR)


def test_pipelined_large_replies_come_whole_and_in_order_after_a_half_close(served):
    with Wire(served.url) as wire:
        wire.send(b"".join(request(-3 * MIB - number) + b"GET /v2/health/live HTTP/1.1\r\n\r\n" for number in range(9)))
        wire.socket.shutdown(socket.SHUT_WR)
        for number in range(9):
            assert answer(wire.reply()) == b"\1" * (3 * MIB + number) and wire.reply().json() == {"live": True}
        assert wire.file.read() == b""


def test_a_small_gzip_of_empty_lists_is_refused_unparsed(served):
    bomb = gzip.compress(b'{"inputs":[' + b"[]," * 5_000_000, 1)
    for path in (INFER, "/predict/"):
        reply = exchange(served.url, post(path, bomb, "Content-Encoding: gzip"))
        assert reply.status == 400 and "may hold" in reply.json()["error"]


@pytest.mark.parametrize("path", [f"{INFER}/", f"http://127.0.0.1:1{INFER}?a=b", "/v2/models/m/versions/1/infer/"])
def test_another_spelling_of_the_route_gets_the_inference(served, path):
    assert answer(exchange(served.url, request(5, path=path))) == payload(5)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        *[
            (f"POST {path}", 404)
            for path in (f"/{INFER}", f"//host{INFER}", f"{INFER}//", f"{INFER}%3F", f"{INFER}%0A")
        ],
        *[(f"GET {path}", 404) for path in ("/v2%23x", "/%2576%32", "//v2", "/v2//health/live", "/v2/models/m/x")],
        ("POST /v2/models/m/versions/2/infer", 404),
        ("OPTIONS *", 404),
        *[(f"OPTIONS {path}", 405) for path in ("/", "/v2/health/live", "/v2/models/other/infer", INFER)],
        ("POST /v2/health/ready", 405),
        (f"GET {INFER}/", 405),
    ],
)
def test_an_unknown_route_or_method_is_refused(served, line, status):
    assert exchange(served.url, f"{line} HTTP/1.1\r\n\r\n".encode()).status == status


@pytest.mark.full
def test_uploads_and_replies_take_turns_under_tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")

    def echoed(number):
        with Wire(process.url) as wire, context.wrap_socket(wire.socket, server_hostname="127.0.0.1") as secure:
            secure.sendall(request(number, 3 * MIB))
            wire.file = secure.makefile("rb")
            return answer(wire.reply()) == payload(number, 3 * MIB)

    with start(tmp_path, tls={"cert": "node.pem"}) as process, ThreadPoolExecutor(20) as clients:
        assert all(clients.map(echoed, range(60)))


def earn_a_lease(wire):
    """Sends requests one at a time, until the node serves them from its instance's thread."""
    for number in range(40):
        wire.send(request(number))
        assert answer(wire.reply()) == payload(number)


def test_a_slow_model_on_a_lone_clients_request_holds_up_no_health_check_and_loses_no_other_client(served):
    with Wire(served.url) as lone, Wire(served.url) as other:
        earn_a_lease(lone)
        served.hold.touch()
        lone.send(request(77))
        wait_until(lambda: served.seen.read_text().endswith("77\n"))
        assert get(served.url, "/v2/health/ready").status == 200
        assert metric(served, "loadstone_in_flight") == 1
        other.send(request(78))
        served.hold.unlink()
        assert [answer(lone.reply()), answer(other.reply())] == [payload(77), payload(78)]


@pytest.mark.parametrize(
    ("parts", "replies"),
    [
        ([request(1) + request(2)], [payload(1), payload(2)]),
        ([request(1)[:90], request(1)[90:]], [payload(1)]),
        ([request(1, gzipped=True)], [payload(1)]),
        ([request(1, MIB)], [payload(1, MIB)]),
        ([request(-8 * MIB)], [b"\1" * 8 * MIB]),
        ([post(INFER, b"{")], [400]),
    ],
    ids=["pipelined", "in parts", "compressed", "large", "large reply", "malformed"],
)
def test_a_lone_client_may_send_anything_next(served, parts, replies):
    with Wire(served.url) as wire:
        earn_a_lease(wire)
        for part in parts:
            wire.send(part)
            time.sleep(0.02)
        for expected in replies:
            reply = wire.reply()
            assert (answer(reply) if reply.status == 200 else reply.status) == expected
        wire.send(request(99))
        assert answer(wire.reply()) == payload(99)
    assert len(served.seen.read_text().split()) == 41 + sum(expected != 400 for expected in replies)


def test_a_node_that_is_stopped_answers_a_lone_clients_last_request(tmp_path):
    with start(tmp_path) as process, Wire(process.url) as wire:
        earn_a_lease(wire)
        (tmp_path / "hold").touch()
        wire.send(request(77))
        wait_until(lambda: (tmp_path / "seen").read_text().endswith("77\n"))
        process.terminate()
        time.sleep(0.3)
        (tmp_path / "hold").unlink()
        assert answer(wire.reply()) == payload(77)
        assert process.wait(20) == 0


def test_the_client_that_was_answered_last_cannot_starve_the_one_that_asked_last(tmp_path):
    Path(tmp_path, "logged.py").write_text(
        f"{MODEL}\n    def length(self, sample):\n        return sample['x'].flat[0]\n"
    )
    engine = {"instances": 1, "max_batch": 1}
    with (
        node("logged.py:Logged", folder=tmp_path, serve={"model": "m"}, engine=engine) as process,
        ExitStack() as stack,
    ):
        wires = [stack.enter_context(Wire(process.url)) for _ in range(10)]
        assert get(process.url, "/v2/health/ready").status == 200
        # Stopped, so that it takes these together, and answers them in reverse.
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        for number, wire in enumerate(wires):
            wire.send(request(number))
        process.send_signal(signal.SIGCONT)
        assert [answer(wire.reply()) for wire in wires] == list(map(payload, range(10)))
        time.sleep(0.02)
        for number in range(200):
            if number == 3:
                wires[-1].send(request(999))
            wires[0].send(request(number))
            wires[0].reply()
        assert answer(wires[-1].reply()) == payload(999)
    assert "999" in (tmp_path / "seen").read_text().split()[:-1]
