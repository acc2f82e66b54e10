"""Loadstone's own parsers, each as a function of bytes that raises only if the parser is at fault.

Where there are two ways to read the same bytes, such as whole and in pieces, they must agree.
"""

import gzip
import json
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

import loadstone
from loadstone import InputError, ServerOptions
from loadstone.dispatch.http2 import Http2Client, Http2Error, header_block
from loadstone.dispatch.reply_reader import HeadCache, ReplyReader
from loadstone.dispatch.stream_reader import StreamReader
from loadstone.node.decoding import decode_kserve, decode_mlperf
from loadstone.node.request_parser import RefusedError, RequestParser
from loadstone.protocols import kserve_codec, kserve_grpc, mlperf_json, prometheus, tfserving_grpc
from loadstone.protocols.http_fields import decompress
from loadstone.protocols.kserve_codec import LENGTH_KEY
from loadstone.protocols.openai_replies import Generation
from loadstone.protocols.server_timing import parse_server_timing
from loadstone.protocols.tf_tensors import fill_proto
from loadstone.reports.answer import answer_of
from loadstone.reports.tables import tables_of
from loadstone.store.plain_logs import read_plain_logs
from loadstone.trial.loadgen_logs import DETAIL_LOG
from support.runs import synthetic
from support.streams import DONE, STREAM_HEAD, delta, finish, usage

STREAM = delta(role="assistant") + delta(content="é a") + b": ping\r\n\r\n" + delta(reasoning="b") + finish()
STREAM += usage({"prompt": "a"}, 2, cached_tokens=1) + DONE


def pieces(data):
    size = len(data) % 7 + 1
    return [data[start : start + size] for start in range(0, len(data), size)]


def http(data):
    assert _requests([data]) == _requests(pieces(data))
    for kind in (ReplyReader, StreamReader):
        assert len(_replies(kind, pieces(data))) == len(_replies(kind, [data] if data else [])) == 1
    _http2(data)
    assert all(-1 <= number < 2**63 for number in parse_server_timing(data))
    with suppress(InputError):
        assert len(decompress(b"gzip", data, 10_000)) <= 10_000


def _requests(reads):
    found = []
    parser = RequestParser(
        10_000,
        on_request=lambda *request: found.append(request),
        on_expect_continue=lambda: None,
        on_large_body=lambda size, declared: None,
    )
    with suppress(RefusedError):
        for read in reads:
            parser.feed(read)
    return found


def _replies(kind, reads):
    ends = []
    reader = kind(10_000, HeadCache(), lambda *reply: ends.append(reply), lambda *fault: ends.append(fault))
    reader.expecting, reader.on_piece = True, lambda piece: None
    for read in reads:
        if not ends:
            reader.feed(read)
    if not ends:
        reader.feed_end(clean=True)
    return ends


def _http2(data):
    ended = []
    client = Http2Client(lambda written: None, ended.append, 1000)
    streams = [client.request(None, header_block([(":path", "/")]), body) for body in (b"a", bytes(70_000))]
    with suppress(Http2Error):
        for read in pieces(data):
            client.feed(read)
        assert all(ended.count(stream) + (stream.number in client.streams) == 1 for stream in streams)


def _http_seeds():
    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    headers = frame(1, 4, 1, header_block([(":status", "200")]))
    return [
        b"POST /a?b HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nhiGET / HTTP/1.0\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.1\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
        STREAM_HEAD + b"2\r\nhi\r\n0\r\n\r\n",
        frame(4, 0, 0, b"\0\4\0\2\0\0") + frame(8, 0, 0, b"\0\1\0\0") + headers + frame(0, 9, 1, b"\1a\0"),
        frame(6, 0, 0, bytes(8)) + frame(3, 0, 3, bytes(4)) + frame(7, 0, 0, bytes(8)),
        b'queue;dur=1.5, compute;desc="a,b";dur=2e-1, batch;desc=3',
        gzip.compress(b"a" * 99, mtime=0),
    ]


def events(data):
    assert _generated([data]) == _generated(pieces(data))
    with suppress(InputError):
        Generation(8).read_whole(data)


def _generated(reads):
    generation = Generation(8)
    try:
        for read in reads:
            generation.feed(read, 0)
        generation.check_end()
    except InputError:
        return None
    counts = (*generation.counts(), generation.unseen_tokens())
    assert all(-1 <= count < 2**31 for count in counts)
    return generation.answer.decode(), generation.aside.decode(), generation.chunks, counts


def _event_seeds():
    call = {"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}
    whole = {"choices": [{"message": call, "text": "a", "token_ids": [1], "finish_reason": "stop"}]}
    return [
        STREAM,
        b"event: error\ndata: a\n\n",
        json.dumps(whole).encode(),
        b"data:%b\r\r" % json.dumps(whole).encode(),
    ]


def tensors(data):
    # A zero byte, which no JSON has, ends the head.
    head, binary, tail = data.partition(b"\0")
    headers = {LENGTH_KEY: b"%d" % len(head)} if binary else {}
    request = head.replace(b"outputs", b"inputs")
    _agree(
        lambda: kserve_codec.decode_reply(headers, head + tail),
        lambda: kserve_codec.decode("outputs", headers, head + tail)[0],
    )
    headers = {LENGTH_KEY: b"%d" % len(request)} if binary else {}
    _agree(
        lambda: kserve_codec.decode("inputs", headers, request + tail)[0],
        lambda: decode_kserve(headers, request + tail)[0],
    )
    _agree(lambda: mlperf_json.decode_query(data), lambda: decode_mlperf(data))
    for kind in (kserve_grpc.KServeGrpc, tfserving_grpc.TfServingGrpc):
        with suppress(InputError, DecodeError):
            assert all(isinstance(array, np.ndarray) for array in kind(ServerOptions()).decode({}, data).values())


def _agree(*readers):
    """Either may refuse what the other takes, but they may not read different values."""
    readings = []
    for read in readers:
        with suppress(InputError):
            readings.append(read())
    if len(readings) == 2:
        assert readings[0].keys() == readings[1].keys()
        for name, array in readings[0].items():
            np.testing.assert_array_equal(array, readings[1][name], strict=True)


def _tensor_seeds():
    arrays = {"a": np.float32([[1.5, -2]]), "b": np.int8([[3]]), "c": np.array([b"text"], object), "d": np.bool_([1])}
    headers, body = kserve_codec.encode_binary("outputs", arrays, b"{}")
    cut = int(dict(headers)["Inference-Header-Content-Length"])
    sent = kserve_grpc.messages().ModelInferRequest.FromString(
        kserve_grpc.KServeGrpc(ServerOptions()).encode(arrays)[2]
    )
    listed = kserve_grpc.KServeGrpc(ServerOptions(binary=False)).encode(arrays)[2]
    fill_proto(proto := tfserving_grpc.messages().TensorProto(), arrays["a"])
    entry = b"\n\1a\x12%c%b" % (proto.ByteSize(), proto.SerializeToString())
    long = np.arange(400, dtype="i2").reshape(1, 2, 200)
    nested = {"outputs": [{"name": "x", "datatype": "INT16", "shape": long.shape, "data": long.tolist()}]}
    return [
        body[:cut] + b"\0" + body[cut:],
        *(kserve_codec.encode_mixed("outputs", {name: array}, {})[1] for name, array in arrays.items()),
        json.dumps(nested).encode(),
        json.dumps({"query": {"x": long[0].tolist(), "y": [1.5], "z": "a"}}).encode(),
        kserve_grpc.messages()
        .Reply(outputs=sent.inputs, raw_output_contents=sent.raw_input_contents)
        .SerializeToString(),
        kserve_grpc.messages().Reply(outputs=type(sent).FromString(listed).inputs).SerializeToString(),
        b"\n%c%b" % (len(entry), entry),
        # One int8, as a list of values.
        b"\n\x10\n\1a\x12\x0b\x08\6\x12\4\x12\2\x08\2:\1\5",
    ]


def logs(data):
    """Each line is `key=value`, and is put before a real log's own lines, where it takes their place."""
    page = prometheus.read_page(data)
    assert all(value >= 0 for series in (page or {}).values() for value in series.values())
    lines, folder = _real_log()
    changes = dict(line.partition(b"=")[::2] for line in data.split(b"\n"))
    form = b':::MLLOG {"key": "%b", "value": %b, "time_ms": 0, "metadata": {"is_error": false}}\n'
    kept = [line for key, line in lines.items() if key not in changes]
    (folder / DETAIL_LOG).write_bytes(b"".join([*(form % change for change in changes.items()), *kept]))
    with suppress(InputError):
        summary = read_plain_logs(folder).summary
        assert list(tables_of(summary)) and answer_of(summary).sentence and json.loads(summary.model_dump_json())


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


@cache
def _real_log():
    folder = Path(_scratch().name)
    config = synthetic(
        scenarios={"Server": {"min_duration": "0s", "qps": 500, "latency_bound": "9s", "percentile": 90}}
    )
    (result,) = loadstone.run(config, out=folder / "run").results
    lines = (result.folder / DETAIL_LOG).read_bytes().splitlines(keepends=True)
    return {json.loads(line.partition(b" ")[2])["key"].encode(): line for line in lines}, folder


def _log_seeds():
    keys = [key for key in _real_log()[0] if key.startswith((b"effective_", b"result_", b"qsl_"))]
    values = [b"1e308", b"-1", b'""', b"[1]", b"NaN", b"null", b"0"]
    return [
        b'# TYPE vllm:x gauge\nvllm:num_requests_waiting{a="b",tp_rank="0"} 3.0\ntgi_queue_size 1 17\n',
        *(b'effective_scenario="%b"\nsut_name="a"\ntest_datetime="b"' % name for name in (b"Offline", b"MultiStream")),
        b'effective_scenario="SingleStream"\nrequested_use_token_latencies=true\nresult_tokens_per_second=1',
        b'effective_test_mode="AccuracyOnly"\nloadgen_version="1 a"',
        *(b"%b=%b" % (key, values[number % len(values)]) for number, key in enumerate(keys)),
    ]


# Each target, and the function that gives its first inputs.
TARGETS = {
    "http": (http, _http_seeds),
    "events": (events, _event_seeds),
    "tensors": (tensors, _tensor_seeds),
    "logs": (logs, _log_seeds),
}
