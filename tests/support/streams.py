"""A scripted OpenAI-style server on loopback. A word is a token, and its chat template adds five."""

import json
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.client import parse_headers

from support.nodes import response

TEMPLATE_TOKENS = 5
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"
# Ends the connection in the middle of the body.
CUT = object()


def event(value):
    return b"data: " + json.dumps(value, ensure_ascii=False).encode() + b"\n\n"


def delta(**fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": None}]})


def finish(reason="length"):
    return event({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})


def prompt_tokens(body):
    if "prompt" in body:
        return len(body["prompt"].split())
    return TEMPLATE_TOKENS + sum(len(str(message["content"]).split()) for message in body["messages"])


def usage(body, tokens, **details):
    counts = {"prompt_tokens": prompt_tokens(body), "completion_tokens": tokens}
    return event({"choices": [], "usage": counts | ({"prompt_tokens_details": details} if details else {})})


def paced(ttft=0.0, tpot=0.0, per_chunk=1, counts=True):
    """A healthy stream, whose role chunk comes before its prefill."""

    def stream(body):
        tokens, began = body.get("max_tokens") or body["max_completion_tokens"], time.perf_counter()
        yield delta(role="assistant", content="")
        for number in range(0, tokens, per_chunk):
            time.sleep(max(0, began + ttft + number * tpot - time.perf_counter()))
            yield delta(content=" word" * min(per_chunk, tokens - number))
        yield finish() + (usage(body, tokens) if counts else b"") + DONE

    return stream


@contextmanager
def llm_server(stream=None, models=("tiny",), tls=None, closes=False):
    """`stream` takes a request's body, and yields pieces of a stream or returns a whole response.

    The server's `bodies` leave out the short requests with which Loadstone finds its dialect, which are its `probes`.
    """
    stream = stream or paced()

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError):
                while line := self.rfile.readline():
                    method, path, _ = line.decode().split()
                    server.headers = headers = parse_headers(self.rfile)
                    server.paths.add(path)
                    content = self.rfile.read(int(headers.get("Content-Length", 0)))
                    if method == "POST":
                        self.answer(json.loads(content))
                        if closes:
                            return
                    elif "/models" in path:
                        self.wfile.write(response({"data": [{"id": name} for name in models]}))
                    else:
                        self.wfile.write(response(status=404))

        def answer(self, body):
            is_probe = body.get("prompt") == "the" or body.get("messages") == [{"role": "user", "content": "the"}]
            (server.probes if is_probe else server.bodies).append(body)
            if isinstance(pieces := stream(body), bytes):
                self.wfile.write(pieces)
                return
            self.wfile.write(STREAM_HEAD)
            for piece in pieces:
                if piece is CUT:
                    raise ConnectionAbortedError
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 512

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.bodies, server.probes, server.paths = [], [], set()
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_address[1]}"
        server.chat = f"{server.url}/v1/chat/completions"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
