import hashlib
import threading
import tracemalloc
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import requests  # noqa: F401  (imported here, so that its import is not counted as the download's memory)

from loadstone import Download, RunError

SIZE = 32 << 20


@pytest.fixture
def published():
    Path("source").write_bytes(bytes(SIZE))
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/source"
        yield Download("copy", url, hashlib.sha256(bytes(SIZE)).hexdigest(), SIZE, "")
        server.shutdown()


def test_a_file_is_fetched_and_checked_again_without_being_held_in_memory(published):
    tracemalloc.start()
    try:
        first, again = published.fetch(Path("sets")), published.fetch(Path("sets"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(Path("sets").iterdir()) == [first] == [again] and first.stat().st_size == SIZE
    assert peak < SIZE / 4


def test_a_wrong_file_leaves_only_the_folders_that_were_there(published):
    Path("source").write_text("<html>")
    Path("old").mkdir()
    with pytest.raises(RunError, match="Nothing was saved"):
        published.fetch(Path("old/new/newer"))
    assert list(Path("old").iterdir()) == []
