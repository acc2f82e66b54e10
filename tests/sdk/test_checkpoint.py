"""What a user is told when the hub or a library is not as expected."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from loadstone import Checkpoint, InputError
from loadstone.toolkit.extras import installed_version


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()


def test_a_gated_model_asks_for_its_terms_and_a_login(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        with pytest.raises(InputError, match=r"gated model\. Accept its terms.*hf auth login"):
            Checkpoint("owner/gated").file("config.json")
        hub.shutdown()


class Mirror(BaseHTTPRequestHandler):
    """Has one file of one checkpoint, and for any other gives a 404 without the hub's error code."""

    def do_HEAD(self):
        found = self.path == "/owner/known/resolve/main/config.json"
        self.send_response(200 if found else 404)
        for name, value in {"X-Repo-Commit": "0" * 40, "ETag": "1", "Content-Length": "2"}.items() if found else ():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


def test_a_mirrors_plain_404_means_no_such_file_only_if_it_has_the_checkpoint(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    with HTTPServer(("127.0.0.1", 0), Mirror) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert Checkpoint("owner/known").file("modules.json") is None
        with pytest.raises(InputError, match="did not give its config"):
            Checkpoint("owner/unknown").file("modules.json")
        hub.shutdown()


def test_a_library_is_found_under_another_distributions_name(monkeypatch):
    Path("engine_gpu-1.2.dist-info").mkdir()
    Path("engine_gpu-1.2.dist-info/METADATA").write_text("Name: engine-gpu\nVersion: 1.2\n")
    Path("engine_gpu-1.2.dist-info/top_level.txt").write_text("some_engine\n")
    Path("some_engine.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    assert (installed_version("some_engine"), installed_version("no_engine")) == ("1.2", None)
