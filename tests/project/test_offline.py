"""Neither Loadstone nor a library that it loads reaches for anything that the user did not name."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest
import torch
import transformers
from huggingface_hub import constants

import seeded_models
from loadstone import Checkpoint
from support.runs import synthetic, write_config

# From each library's own documentation or source.
SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
COMMIT = "0123456789abcdef0123456789abcdef01234567"
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 32}
_ISOLATE = """
import fcntl, os, socket, struct, sys
assert os.readlink("/proc/self/ns/net") != sys.argv[1]
assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[2], sys.argv[2:])
"""


def plain_environment():
    """A user's, with no opt-out, offline mode or proxy. ONNX Runtime also keeps quiet where it finds `CI`."""
    kept = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LOADSTONE_CACHE")
    return {name: os.environ[name] for name in kept if name in os.environ} | {"HOME": str(Path.cwd())}


@pytest.mark.parametrize("module", ["loadstone", "loadstone_suts"])
def test_telemetry_is_off_unless_the_user_has_chosen(module):
    code = f"import os, {module}; print(*map(os.environ.get, {list(SWITCHES)}))"
    environment = plain_environment() | {"HF_HUB_DISABLE_TELEMETRY": "0"}
    said = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True).stdout
    assert said.split() == list((SWITCHES | {"HF_HUB_DISABLE_TELEMETRY": "0"}).values())


def snapshot(name, cache=".cache/huggingface/hub"):
    """A model's folder in a hub cache that, as after a whole download, has no record of which files are absent."""
    home = Path(cache, f"models--{name.replace('/', '--')}").absolute()
    (home / "refs").mkdir(parents=True)
    (home / "refs/main").write_text(COMMIT)
    (folder := home / "snapshots" / COMMIT).mkdir(parents=True)
    return folder


@pytest.mark.parametrize("offline", [False, True])
def test_the_hub_is_not_asked_about_files_that_a_cached_checkpoint_can_do_without(offline, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, revision: pytest.fail(f"asked: {file}"))
    folder = snapshot("owner/old", "hub")
    for name in ("config.json", "pytorch_model.bin", "vocab.txt"):
        (folder / name).write_text("{}")
    assert Checkpoint("owner/old").weights() == [folder / "pytorch_model.bin"]
    assert Checkpoint("owner/old").file("tokenizer_config.json" if offline else "tokenizer.json") is None


@pytest.fixture
def attempts():
    """Runs Python in a network namespace that has only loopback, and gives each attempt to reach beyond it."""
    if not (shutil.which("strace") and shutil.which("unshare")):
        pytest.skip("needs strace and unshare")
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    isolated += [sys.executable, "-c", _ISOLATE, str(Path("/proc/self/ns/net").readlink())]
    isolated += ["strace", "--follow-forks", "--seccomp-bpf", "--trace=connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces or tracing are not allowed here")

    def run(*arguments):
        command = [*isolated, sys.executable, *arguments]
        done = subprocess.run(command, env=plain_environment(), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        # A resolver may listen on loopback, or on a socket of systemd's.
        lookup, address = re.compile(r"htons\(53\)|systemd/resolve"), re.compile(r"sa_family=AF_INET")
        loopback = re.compile(r'"(::ffff:)?127\.0\.0\.1"|"::1"')
        lines = Path("trace").read_text().splitlines()
        return [line for line in lines if lookup.search(line) or (address.search(line) and not loopback.search(line))]

    return run


def test_the_trace_shows_a_childs_connection_and_the_resolvers_port(attempts):
    # Both are the namespace's own. Any address but the usual loopback one counts as outside.
    code = """
import os, socket
for address in [("127.0.0.1", 8000), ("127.0.0.9", 8000), ("127.0.0.1", 53)]:
    with socket.create_server(address):
        if not os.fork():
            os._exit(socket.socket().connect_ex(address))
        os.wait()
"""
    other_host, resolver = attempts("-c", code)
    assert "127.0.0.9" in other_host and "htons(53)" in resolver


def hub_bert(runtime):
    folder = snapshot("owner/tiny")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = seeded_models.bert(folder, **sizes)
    (folder / "tokenizer_config.json").write_text("{}")
    if runtime == "torch":
        (folder / "model.safetensors").unlink()
        torch.save(network.state_dict(), folder / "pytorch_model.bin")
    return {"model": {"kind": "bert", "name": "owner/tiny", "runtime": runtime}, "dataset": {"kind": "squad"}}


def hub_resnet(runtime):
    folder = snapshot("owner/tiny")
    sizes = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=1000)
    transformers.ResNetForImageClassification(sizes).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return {"model": {"kind": "image", "name": "owner/tiny", "runtime": runtime}, "dataset": {"kind": "imagenet"}}


def model_file(runtime):
    if runtime != "torch":
        graph = '<ir_version: 9, opset_import: ["" : 17]> g (float[N,2] x) => (float[N,2] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(graph), "m.onnx")
        return {"model": {"kind": "onnx", "path": "m.onnx", "runtime": runtime}, "nodes": {"local": 1}}
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),)), "m.pt2")
    return {"model": {"kind": "torchscript", "path": "m.pt2"}}


@pytest.mark.parametrize(
    ("make", "runtime"),
    [
        (model_file, "onnx"),
        (model_file, "openvino"),
        pytest.param(hub_bert, "auto", marks=pytest.mark.full),
        pytest.param(model_file, "torch", marks=pytest.mark.full),
        pytest.param(hub_bert, "onnx", marks=pytest.mark.full),
        pytest.param(hub_bert, "torch", marks=pytest.mark.full),
        pytest.param(hub_resnet, "onnx", marks=pytest.mark.full),
        pytest.param(hub_resnet, "torch", marks=pytest.mark.full),
    ],
)
def test_a_run_of_a_cached_model_reaches_for_nothing(attempts, make, runtime):
    assert attempts("-m", "loadstone", "run", write_config(synthetic(**make(runtime))), "--out", "out") == []
    assert Path("out/Offline/performance/result.json").exists()
    # Where ONNX Runtime queues events for a later upload, which a short run may end before.
    assert not [path for path in Path().rglob("*") if path.name.lower() == "intel" or "microsoft" in path.name.lower()]
