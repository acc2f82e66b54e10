"""Starts real llama-server and `transformers serve` on loopback, from what `scripts/peers --full` installs."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from peer_servers import ENVIRONMENTS, free_ports, running
from support.servers import needs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERTER = Path(__file__).with_name("gguf_converter.py")
# The most tokens that one of llama-server's slots holds.
CONTEXT = 512


def checkpoint():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "merges.txt"]))


def gguf_file():
    """The model in llama.cpp's format, converted once for each version of the checkpoint and of the converter."""
    needs("gguf")
    folder = checkpoint()
    version = hashlib.sha256(folder.name.encode() + CONVERTER.read_bytes()).hexdigest()[:12]
    path = ENVIRONMENTS / "gguf" / f"{version}.gguf"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        environment = os.environ | {"PYTHONPATH": str(ENVIRONMENTS / "gguf/packages")}
        # -P keeps this folder's modules from hiding any of the same name.
        subprocess.run([sys.executable, "-P", CONVERTER, folder, unfinished], env=environment, check=True)
        unfinished.rename(path)
    return path


def llama_command(port, *flags):
    program = shutil.which("llama-server")
    if not program:
        if not shutil.which("micromamba"):
            pytest.skip("needs llama-server on PATH, or micromamba, with which `scripts/peers --full` installs it")
        needs("llama-server")
        program = ENVIRONMENTS / "llama-server/environment/bin/llama-server"
    words = [program, "--model", gguf_file(), "--alias", MODEL, "--host", "127.0.0.1", "--port", port, "--offline"]
    # More threads spin while they wait for each other, which takes very long on a busy machine.
    words += ["--threads", 1, "--parallel", 2, "--ctx-size", 2 * CONTEXT, "--metrics", *flags]
    return list(map(str, words))


@contextmanager
def llama_server(folder, *flags):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with running(llama_command(port, *flags), folder, f"{url}/health"):
        yield url


@contextmanager
def transformers_server(folder):
    needs("transformers-serve")
    checkpoint()
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--host", "127.0.0.1", "--port", port]
    command += ["--device", "cpu", "--dtype", "float32"]
    environment = {
        "PYTHONPATH": str(ENVIRONMENTS / "transformers-serve/packages"),
        # Offline, it asks neither the hub for the model nor PyPI for a newer version of itself.
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "OTEL_SDK_DISABLED": "true",
        "OMP_NUM_THREADS": "1",
    }
    with running(command, folder, f"{url}/health", **environment):
        yield url
