"""Starts real Triton, MLServer, KServe and FastAPI on loopback, from the environments that `scripts/peers` makes."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import urllib3

from loadstone.toolkit.opt_outs import OPT_OUTS

ENVIRONMENTS = Path(__file__).parent.parent / ".peers"
# MLServer carries OpenTelemetry's exporters.
_OPT_OUTS = OPT_OUTS | {"OTEL_SDK_DISABLED": "true"}
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_TRITON_MODEL = """
import time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        if {seconds}:
            time.sleep({seconds})
        given = {{tensor.name(): tensor.as_numpy() for tensor in request.inputs()}}
        globals().update(given)
        return pb.InferenceResponse([pb.Tensor(name, array) for name, array in ({outputs}).items()])
"""
_MLSERVER_MODEL = """
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Doubler(MLModel):
    async def predict(self, request):
        doubled = NumpyCodec.encode_output("y", 2 * NumpyCodec.decode_input(request.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[doubled])
"""
_KSERVE_PROGRAM = """
import grpc.aio
import joblib
import kserve
import uvicorn
from kserve.utils.utils import get_predict_input, get_predict_response

# KServe has no option for its address, and would listen on every interface.
class LoopbackConfig(uvicorn.Config):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options | {"host": "127.0.0.1"})

def loopback_server(*arguments, make=grpc.aio.server, **options):
    server = make(*arguments, **options)
    add_port = server.add_insecure_port
    server.add_insecure_port = lambda address: add_port("127.0.0.1:" + address.rpartition(":")[2])
    return server

uvicorn.Config, grpc.aio.server = LoopbackConfig, loopback_server

class Estimator(kserve.Model):
    def load(self):
        self.estimator = joblib.load("model.joblib")
        self.ready = True

    def predict(self, payload, headers=None):
        return get_predict_response(payload, self.estimator.predict(get_predict_input(payload)), self.name)

if __name__ == "__main__":
    model = Estimator("estimator")
    model.load()
    kserve.ModelServer(enable_latency_logging=False).start([model])
"""


@dataclass(frozen=True)
class Ports:
    http: str
    grpc: str


@dataclass(frozen=True)
class TritonModel:
    # Each tensor's type and dimensions, such as {"x": "FP32 [2]"}.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    # A Python expression for the outputs, in terms of the inputs, which the dict `given` holds too.
    answer: str
    max_batch: int = 0
    seconds: float = 0
    cached: bool = False
    # Another model's name. This one is then an ensemble with that as its only step.
    step: str | None = None
    # The inputs that a request may leave out.
    optional: tuple[str, ...] = ()
    # Further lines of its config.
    settings: str = ""

    def config(self) -> str:
        lines = [f"max_batch_size: {self.max_batch}", self.settings]
        for side, tensors in (("input", self.inputs), ("output", self.outputs)):
            for tensor, form in tensors.items():
                optional = " optional: true" if tensor in self.optional else ""
                lines.append(f'{side} {{name: "{tensor}" data_type: TYPE_{form.replace(" ", " dims: ", 1)}{optional}}}')
        if self.step:
            maps = [f'input_map {{key: "{name}" value: "{name}"}}' for name in self.inputs]
            maps += [f'output_map {{key: "{name}" value: "{name}"}}' for name in self.outputs]
            step = f'step {{model_name: "{self.step}" model_version: -1 {" ".join(maps)}}}'
            lines.append(f'platform: "ensemble" ensemble_scheduling {{{step}}}')
        else:
            lines.append('backend: "python" instance_group {kind: KIND_CPU}')
        if self.cached:
            lines.append("response_cache {enable: true}")
        return "\n".join(lines)


def installed(name: str) -> bool:
    return (ENVIRONMENTS / name / "installed").exists()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command: Sequence[object], folder: Path, ready_url: str, **environment: str) -> Iterator[None]:
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=_OPT_OUTS | os.environ | environment,
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + 180
        while not _answers(ready_url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'server.log').read_text()[-3000:]}")
            time.sleep(0.2)
        yield
    finally:
        # Asked first, so that Triton removes its shared memory.
        with suppress(subprocess.TimeoutExpired):
            server.terminate()
            server.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=2).status == 200
    return False


@contextmanager
def triton(folder: Path, models: Mapping[str, TritonModel]) -> Iterator[Ports]:
    home = ENVIRONMENTS / f"triton/lib/python{_VERSION}/site-packages/pytriton/tritonserver"
    stub = home / "backends/python/triton_python_backend_stub"
    with suppress(FileExistsError):
        stub.symlink_to(home / "python_backend_stubs" / _VERSION / stub.name)
    for name, model in models.items():
        (folder / "models" / name / "1").mkdir(parents=True)
        (folder / "models" / name / "1/model.py").write_text(
            _TRITON_MODEL.format(seconds=model.seconds, outputs=model.answer)
        )
        (folder / "models" / name / "config.pbtxt").write_text(model.config())
    http, grpc = free_ports(2)
    command = [
        home / "bin/tritonserver",
        "--model-repository=models",
        f"--backend-directory={home / 'backends'}",
        "--allow-metrics=false",
        # It then serves the rest, if a model fails to load.
        "--exit-on-error=false",
        "--strict-readiness=false",
    ]
    if any(model.cached for model in models.values()):
        command += [f"--cache-directory={home / 'caches'}", "--cache-config=local,size=16000000"]
    command += [
        "--http-address=127.0.0.1",
        f"--http-port={http}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={grpc}",
        "--exit-timeout-secs=1",
    ]
    # Its backend finds Python, and so NumPy, by PATH.
    environment = {
        "PATH": f"{(ENVIRONMENTS / 'triton').resolve() / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    with running(command, folder, f"http://127.0.0.1:{http}/v2/health/ready", **environment):
        yield Ports(f"127.0.0.1:{http}", f"127.0.0.1:{grpc}")


@contextmanager
def mlserver(folder: Path, *, declared: bool = False) -> Iterator[Ports]:
    """Start MLServer with one model, `doubler`. If `declared`, its metadata gives each item one number."""
    (folder / "doubler.py").write_text(_MLSERVER_MODEL)
    tensor = {"datatype": "FP32", "shape": [-1]}
    model = {"inputs": [{"name": "x", **tensor}], "outputs": [{"name": "y", **tensor}]} if declared else {}
    with _mlserver("mlserver", folder, model | {"name": "doubler", "implementation": "doubler.Doubler"}) as ports:
        yield ports


@contextmanager
def mlserver_sklearn(folder: Path) -> Iterator[Ports]:
    """Start MLServer's own scikit-learn runtime on the folder's `model.joblib`, as the model `estimator`."""
    model = {"name": "estimator", "implementation": "mlserver_sklearn.SKLearnModel"}
    with _mlserver("mlserver-sklearn", folder, model) as ports:
        yield ports


@contextmanager
def _mlserver(environment: str, folder: Path, model: Mapping[str, object]) -> Iterator[Ports]:
    http, grpc, metrics = free_ports(3)
    ports = {"http_port": http, "grpc_port": grpc, "metrics_port": metrics}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports})
    )
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = [ENVIRONMENTS / environment / "bin/mlserver", "start", "."]
    with running(command, folder, f"http://127.0.0.1:{http}/v2/models/{model['name']}/ready"):
        yield Ports(f"127.0.0.1:{http}", f"127.0.0.1:{grpc}")


@contextmanager
def kserve(folder: Path) -> Iterator[Ports]:
    """Start KServe's Python server on the folder's `model.joblib`, as the model `estimator`."""
    http, grpc = free_ports(2)
    (folder / "estimator.py").write_text(_KSERVE_PROGRAM)
    command = [ENVIRONMENTS / "kserve/bin/python", "estimator.py", f"--http_port={http}", f"--grpc_port={grpc}"]
    with running(command, folder, f"http://127.0.0.1:{http}/v2/models/estimator/ready"):
        yield Ports(f"127.0.0.1:{http}", f"127.0.0.1:{grpc}")


@contextmanager
def fastapi(folder: Path, source: str) -> Iterator[str]:
    """Start the FastAPI `app` that this source defines, and give its URL."""
    (port,) = free_ports(1)
    (folder / "routes.py").write_text(source)
    command = [ENVIRONMENTS / "kserve/bin/uvicorn", "routes:app", "--host=127.0.0.1", f"--port={port}"]
    with running(command, folder, f"http://127.0.0.1:{port}/openapi.json"):
        yield f"http://127.0.0.1:{port}"
