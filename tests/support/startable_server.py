"""A small OpenAI-style server for `nodes.command` to start, on loopback. Its flags choose how it misbehaves."""

import argparse
import json
import os
import signal
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOKENS = 4
parser = argparse.ArgumentParser()
for name in ("port", "crash-at", "echo-at", "megabytes"):
    parser.add_argument(f"--{name}", type=int)
for name in ("loading", "silent", "delay"):
    parser.add_argument(f"--{name}", type=float, default=0)
for name in ("api-key", "hf-token", "pem", "children"):
    parser.add_argument(f"--{name}")
for name in ("crash-loading", "metrics"):
    parser.add_argument(f"--{name}", action="store_true")
flags, _ = parser.parse_known_args()
answered, running, lock = 0, 0, threading.Lock()


def crash():
    print("\x1b[31mthe weights caught fire\x1b[0m", file=sys.stderr)
    os._exit(7)


def note_process():
    with Path("pids").open("a") as file:
        file.write(f"{os.getpid()}\n")


def start_children(kind):
    """Two that share our memory. One has a session of its own, and one has lost its parent too."""
    for orphan in (False, True):
        if os.fork() == 0:
            os.setsid()
            if orphan and os.fork():
                os._exit(0)
            if kind == "stubborn":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note_process()
            deadline = time.monotonic() + 120
            while time.monotonic() < deadline:
                if kind != "busy" or not orphan:
                    time.sleep(1)
            os._exit(0)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        print(self.command, self.path, self.headers["Authorization"])

    def reply(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if flags.crash_loading:
            self.reply(503, "{}")
            crash()
        if time.monotonic() < loaded:
            self.reply(503, '{"error": {"message": "Loading model"}}')
        elif flags.api_key and self.headers["Authorization"] != f"Bearer {flags.api_key}":
            self.reply(401, "{}")
        elif self.path == "/v1/models":
            self.reply(200, '{"data": [{"id": "tiny"}]}')
        elif self.path == "/metrics" and flags.metrics:
            values = {
                "num_requests_waiting": 3,
                "num_requests_running": running,
                "kv_cache_usage_perc": 0.25,
                "num_preemptions_total": 100 + answered,
                "prefix_cache_hits_total": 5000 + 2 * answered,
                "prefix_cache_queries_total": 5000 + 8 * answered,
            }
            self.reply(200, "".join(f'vllm:{name}{{engine="0"}} {value}\n' for name, value in values.items()))
        else:
            self.reply(404, "{}")

    def do_POST(self):
        global answered, running
        self.rfile.read(int(self.headers["Content-Length"]))
        with lock:
            running += 1
        time.sleep(flags.delay)
        with lock:
            answered, running = answered + 1, running - 1
        if flags.crash_at and answered >= flags.crash_at:
            crash()
        if flags.echo_at and answered >= flags.echo_at:
            self.reply(500, json.dumps({"error": f"the hub refused {flags.hf_token}"}))
            return
        events = [{"choices": [{"delta": {"content": "a"}}]}] * TOKENS + [
            {"choices": [{"delta": {}, "finish_reason": "length"}]},
            {"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": TOKENS}},
        ]
        self.reply(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events), "text/event-stream")


print("started with", sys.argv[1:])
note_process()
weights = b"w" * ((flags.megabytes or 0) << 20)
if flags.children:
    start_children(flags.children)
signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"goodbye\n"), os._exit(0)))
ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
server = ThreadingHTTPServer(("127.0.0.1", flags.port), Handler)
if flags.pem:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(flags.pem)
    server.socket = context.wrap_socket(server.socket, server_side=True)
loaded, speaks = time.monotonic() + flags.loading, time.monotonic() + flags.silent
# As a container's published port does, before anything is behind it.
while time.monotonic() < speaks:
    server.socket.accept()[0].close()
server.serve_forever()
