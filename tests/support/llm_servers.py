"""Starts real llama-server and `transformers serve` on loopback, from what `scripts/peers --full` installs."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import smollm
from peer_servers import ENVIRONMENTS, free_ports, running
from smollm import MODEL, checkpoint
from support.servers import needs

# The most tokens that one of llama-server's slots holds.
CONTEXT = 512


def llama_command(port, *flags):
    needs("gguf")
    if not shutil.which("llama-server"):
        if not shutil.which("micromamba"):
            pytest.skip("needs llama-server on PATH, or micromamba, with which `scripts/peers --full` installs it")
        needs("llama-server")
    # More threads spin while they wait for each other, which takes very long on a busy machine.
    return smollm.llama_command(port, "--threads", 1, "--parallel", 2, "--ctx-size", 2 * CONTEXT, "--metrics", *flags)


@contextmanager
def llama_server(folder, *flags):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with running(llama_command(port, *flags), folder, f"{url}/health"):
        yield url


@contextmanager
def transformers_server(folder, model=MODEL):
    """Any model but the usual one must be in the hub's cache."""
    needs("transformers-serve")
    checkpoint()
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", port]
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
