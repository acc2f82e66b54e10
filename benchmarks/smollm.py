"""Gives SmolLM2 as a checkpoint and in llama.cpp's format, with what `scripts/peers --full` installs."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from peer_servers import ENVIRONMENTS, installed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONVERTER = Path(__file__).with_name("gguf_converter.py")


def checkpoint() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "merges.txt"]))


def gguf_file() -> Path:
    """Convert the model, once for each version of the checkpoint and of the converter."""
    folder = checkpoint()
    version = hashlib.sha256(folder.name.encode() + _CONVERTER.read_bytes()).hexdigest()[:12]
    path = ENVIRONMENTS / "gguf" / f"{version}.gguf"
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        environment = os.environ | {"PYTHONPATH": str(ENVIRONMENTS / "gguf/packages")}
        # -P keeps this folder's modules from hiding any of the same name.
        subprocess.run([sys.executable, "-P", _CONVERTER, folder, unfinished], env=environment, check=True)
        unfinished.rename(path)
    return path


def has_llama_server() -> bool:
    return installed("gguf") and bool(shutil.which("llama-server") or installed("llama-server"))


def llama_command(port: int | str, *flags: object) -> list[str]:
    program = shutil.which("llama-server") or ENVIRONMENTS / "llama-server/environment/bin/llama-server"
    words = [program, "--model", gguf_file(), "--alias", MODEL, "--host", "127.0.0.1", "--port", port, "--offline"]
    return list(map(str, [*words, *flags]))
