"""Says how each LLM benchmarking client is installed and started, and where it writes its figures."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from chat_server import MODEL, ROUTE
from llm_timed_server import Timing
from peer_servers import ENVIRONMENTS

INPUT_TOKENS = 128
# In the folder that a client runs in.
LOG, HUB_CACHE = "client.log", "hub"
_PROMPT = " the" * INPUT_TOKENS


@dataclass(frozen=True)
class Load:
    streams: int
    output_tokens: int
    seconds: float
    # For a client that cannot hold a concurrency for a time.
    requests: int


class Client:
    name: str
    environment: ClassVar[dict[str, str]] = {}

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        """Give the command, which runs in the folder, and write the files that it needs there."""
        raise NotImplementedError

    def timing(self, folder: Path) -> Timing:
        """Read its medians. This raises if it saw a request fail."""
        raise NotImplementedError


class Probe(Client):
    name = "bare probe"

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        messages = [{"role": "user", "content": _PROMPT}]
        body = json.dumps({"model": MODEL, "messages": messages, "stream": True, "max_tokens": load.output_tokens})
        program = Path(__file__).with_name("llm_probe.py")
        return [sys.executable, program, url.rpartition(":")[2], load.streams, load.seconds, body]

    def timing(self, folder: Path) -> Timing:
        return Timing(*json.loads((folder / LOG).read_text()))


class Loadstone(Client):
    name = "Loadstone"

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        return [
            *(sys.executable, "-m", "loadstone", "sweep", "--node", url + ROUTE, "--out", "out"),
            *("--concurrency", load.streams, "--duration", f"{load.seconds}s"),
            *("--input-tokens", INPUT_TOKENS, "--output-tokens", load.output_tokens),
        ]

    def timing(self, folder: Path) -> Timing:
        (path,) = json.loads((folder / "out/summary.json").read_text())["results"]
        result = json.loads((folder / "out" / path).read_text())
        _refuse_failures(self, result["counts"]["failed"])
        return Timing(result["ttft_ms"]["p50"], result["tpot_ms"]["p50"])


class Peer(Client):
    """Each is given one worker process, which is the cheapest on one core, and takes token counts from the server."""

    program: str
    requirements: tuple[str, ...]

    @property
    def home(self) -> Path:
        return ENVIRONMENTS.resolve() / self.program

    def install(self) -> None:
        marker, wanted = self.home / "installed", " ".join(self.requirements)
        if marker.exists() and marker.read_text().strip() == wanted:
            return
        print(f"Installing {self.name} into {self.home}.", file=sys.stderr)
        subprocess.run([self._python(), "-m", "venv", "--clear", self.home], check=True)
        subprocess.run([self.home / "bin/pip", "install", "--quiet", *self.requirements], check=True)
        marker.write_text(wanted + "\n")

    def _python(self) -> str | Path:
        return sys.executable


class Guidellm(Peer):
    name = program = "guidellm"
    # It needs PyTorch, and gets the version that Loadstone's own environment has.
    requirements = ("guidellm[recommended]==0.8.1", "torch==2.13.0")
    environment: ClassVar = {"GUIDELLM__MAX_WORKER_PROCESSES": "1"}

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        # Its own synthetic prompts are made during the run, which would count against it.
        row = json.dumps({"prompt": _PROMPT, "output_tokens_count": load.output_tokens})
        (folder / "prompts.jsonl").write_text(f"{row}\n" * load.requests)
        return [
            *(self.home / "bin/guidellm", "run", "--backend", f"kind=openai_http,target={url},model={MODEL}"),
            *("--profile", f"kind=concurrent,streams={load.streams}"),
            *("--constraint", f"kind=max_requests,count={load.requests}"),
            *("--data", "kind=json_file,path=prompts.jsonl"),
            *("--tokenizer", f"kind=huggingface_auto,model={_tokenizer(folder)}"),
            *("--output", "kind=json,path=out.json", "--disable-progress"),
        ]

    def timing(self, folder: Path) -> Timing:
        metrics = json.loads((folder / "out.json").read_text())["benchmarks"][0]["metrics"]
        _refuse_failures(self, metrics["request_totals"]["errored"])
        # What it calls TPOT includes the wait for the first token.
        names = ("time_to_first_token_ms", "inter_token_latency_ms")
        return Timing(*(metrics[name]["successful"]["median"] for name in names))


class Aiperf(Peer):
    name, program = "AIPerf", "aiperf"
    requirements = ("aiperf==0.13.0",)

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        # With the hub off, it looks for a tokenizer only in the hub's cache.
        cached, commit = folder / HUB_CACHE / f"models--{MODEL}", "0" * 40
        shutil.copytree(_tokenizer(folder), cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)
        return [
            *(self.home / "bin/aiperf", "profile", "--url", url, "--model", MODEL),
            *("--endpoint-type", "chat", "--streaming", "--use-server-token-count"),
            *("--concurrency", load.streams, "--request-count", load.requests),
            *("--isl", INPUT_TOKENS, "--osl", load.output_tokens, "--workers-max", 1, "--record-processors", 1),
            *("--no-gpu-telemetry", "--no-server-metrics", "--ui-type", "none", "--artifact-dir", "out"),
        ]

    def timing(self, folder: Path) -> Timing:
        figures = json.loads((folder / "out/profile_export_aiperf.json").read_text())
        _refuse_failures(self, sum(error["count"] for error in figures["error_summary"]))
        return Timing(figures["time_to_first_token"]["p50"], figures["inter_token_latency"]["p50"])


class InferencePerf(Peer):
    name = program = "inference-perf"
    requirements = ("inference-perf==0.7.0",)

    def command(self, url: str, load: Load, folder: Path) -> list[object]:
        stage = {"num_requests": load.requests, "concurrency_level": load.streams}
        prompts = {"system_prompt_len": 8, "question_len": INPUT_TOKENS - 8, "output_len": load.output_tokens}
        config = {
            "server": {"type": "vllm", "base_url": url, "model_name": MODEL},
            "api": {"type": "chat", "streaming": True},
            "load": {"type": "concurrent", "stages": [stage], "num_workers": 1, "worker_max_concurrency": load.streams},
            # Only with `multimodal`, though it is empty, does it make chat requests of a chosen length.
            "data": {"type": "shared_prefix", "shared_prefix": prompts, "multimodal": {}},
            "tokenizer": {"pretrained_model_name_or_path": str(_tokenizer(folder))},
            "report": {"request_lifecycle": {"per_stage": False, "use_server_output_tokens": True}},
            "storage": {"local_storage": {"path": "out"}},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        return [self.home / "bin/inference-perf", "--config_file", "config.yaml"]

    def timing(self, folder: Path) -> Timing:
        figures = json.loads((folder / "out/summary_lifecycle_metrics.json").read_text())
        _refuse_failures(self, figures["failures"]["count"])
        latency = figures["successes"]["latency"]
        return Timing(*(1000 * latency[name]["median"] for name in ("time_to_first_token", "time_per_output_token")))

    def _python(self) -> str | Path:
        if sys.version_info >= (3, 12):
            return sys.executable
        if not shutil.which("micromamba"):
            raise SystemExit("inference-perf needs Python 3.12. Put micromamba on PATH, to fetch it from conda-forge.")
        home = self.home.with_name("python3.12")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", home, "--override-channels"]
        subprocess.run([*create, "--channel", "conda-forge", "python=3.12"], check=True)
        return home / "bin/python"


PEERS = (Guidellm(), Aiperf(), InferencePerf())


def _refuse_failures(client: Client, failures: int) -> None:
    if failures:
        raise SystemExit(f"{client.name} counted {failures:,} failed requests, so its figures cannot be compared")


def _tokenizer(folder: Path) -> Path:
    """Train a small tokenizer on the manual, so that the peers can make prompts without the hub."""
    from tokenizers import ByteLevelBPETokenizer

    tokenizer, home = ByteLevelBPETokenizer(), folder / "tokenizer"
    pages = sorted(map(str, Path(__file__).parent.parent.glob("docs/*.md")))
    tokenizer.train(pages, vocab_size=4000, show_progress=False, special_tokens=["<end>"])
    home.mkdir()
    tokenizer.save(str(home / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    (home / "tokenizer_config.json").write_text(json.dumps(settings))
    return home
