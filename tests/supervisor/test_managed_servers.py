import json
import os
import re
import signal
import socket
import sys
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest

import loadstone
import peer_servers
from loadstone.config.network import Nodes
from loadstone.supervisor.managed.server import ServerProcess
from loadstone.supervisor.progress import Progress
from peer_servers import TritonModel
from support.nodes import certificates
from support.runs import LOADSTONE, ROOT, assert_all_gone, cli, started, synthetic, wait_until, write_config
from support.servers import needs

SERVER = [sys.executable, str(ROOT / "tests/support/startable_server.py"), "--port", "{port}"]
KEY, HUB_TOKEN = "k3y-Zq81vLw0pX", "hub_Tt5ymR2cNb9s"
full = pytest.mark.full


@pytest.fixture(autouse=True)
def _private_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)


def config(*flags, duration="300ms", **nodes):
    return {
        "dataset": {"kind": "synthetic-prompts", "input_tokens": 8, "output_tokens": 4},
        "nodes": {"command": [*SERVER, *map(str, flags)], "protocol": "openai-chat", **nodes},
        "sweep": {"concurrency": [2], "duration": duration},
    }


def its_processes(count=1):
    wait_until(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) >= count)
    processes = []
    for pid in Path("pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    return processes


@contextmanager
def managed(*flags, **nodes):
    with closing(ServerProcess(Nodes.model_validate(config(*flags, **nodes)["nodes"]), Progress())) as server:
        yield server


def last_result(out="out"):
    return json.loads(max(Path(out).glob("trials/*/result.json")).read_text())


def everything_saved(done):
    files = [file for folder in ("out", "tmp") for file in Path(folder).rglob("*") if file.is_file()]
    return done.stdout + done.stderr + "".join(file.read_text(errors="replace") for file in files)


def test_it_is_started_measured_and_stopped_and_no_secret_is_kept(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    flags = ["--api-key", KEY, f"--hf-token={HUB_TOKEN}", "--loading", 0.5, "--megabytes", 200, "--children", "idle"]
    file = write_config(config(*flags, "--delay", 0.02, token={"env": "MY_KEY"}, duration="1.2s"))
    done = cli("sweep", file, "--out=out", "--set", "nodes.args.--metrics=true")
    assert done.returncode == 0, done.stderr
    assert its_processes(3) == []
    result, log = last_result(), Path("out/server.log").read_text()
    assert result["managed_server"]["ready_s"] >= 0.5
    # Three processes share the 200 MiB.
    assert 200 << 20 < result["managed_server"]["peak_memory_bytes"] < 300 << 20
    (host,) = result["telemetry"]
    assert (host["gpus"], result["gpu_joules_per_token"]) == ([], None)
    assert log.startswith("started with") and log.endswith("goodbye\n") and "Bearer [hidden]" in log
    assert not list(Path("tmp").glob("*.log"))
    assert not re.search(f"{KEY}|{HUB_TOKEN}", everything_saved(done))
    assert "--hf-token=${LOADSTONE_HF_TOKEN}" in Path("out/config.yaml").read_text()
    assert not any("listens on" in warning for warning in result["warnings"])

    # This server preempts each request, and finds a quarter of each prompt in its cache.
    (metrics,) = result["server_metrics"]
    assert (metrics["preemptions"], metrics["prefix_hit_percent"]) == (result["counts"]["ok"], 25)
    assert set(metrics["waiting"]) == {3} and set(metrics["kv_cache_percent"]) == {25}
    assert 0 <= min(metrics["times_s"]) <= max(metrics["times_s"]) <= result["duration_s"] + 0.1
    assert "preempted a request" in done.stdout


def test_a_failed_start_quotes_the_log_and_keeps_it():
    with pytest.raises(loadstone.RunError) as failure:
        loadstone.sweep(config("--crash-loading", "--children", "idle"), out="out")
    assert re.search(r"(?s)exited with code 7 before it was ready.*\n    the weights caught fire\n", str(failure.value))
    (log,) = Path("tmp").glob("*.log")
    assert str(log) in str(failure.value) and "started with" in log.read_text()
    assert its_processes() == [] and not Path("out").exists()


def test_a_missing_program_is_named():
    with pytest.raises(loadstone.InputError, match="no-such-server is not a program"):
        loadstone.sweep(config(command=["no-such-server", "{port}"]))


@pytest.mark.parametrize(
    ("number", "children"),
    [
        (signal.SIGKILL, "idle"),
        *(pytest.param(number, "stubborn", marks=full) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)),
    ],
)
@pytest.mark.parametrize("stage", ["loading", pytest.param("timed", marks=full)])
def test_nothing_outlives_the_command(number, children, stage):
    file = write_config(config("--children", children, "--loading", 60 if stage == "loading" else 0, duration="60s"))
    with started("sweep", file, "--out=out") as command:
        processes = its_processes(3)
        if stage == "timed":
            wait_until(lambda: any(Path("out").glob("trials/*/result.json")))
        processes += psutil.Process(command.pid).children(recursive=True)
        os.killpg(command.pid, number)
        assert command.wait(60) == (-number if number == signal.SIGKILL else 130)
        if number != signal.SIGKILL:
            assert its_processes() == []
        assert_all_gone(processes)
    (log,) = [Path("out/server.log")] if stage == "timed" else Path("tmp").glob("*.log")
    assert "started with" in log.read_text()


@full
def test_the_server_dies_with_its_keeper():
    with managed() as server:
        server.await_ready(telemetry=False)
        (process,) = its_processes()
        process.parent().kill()
        assert "was lost" in server.ended(30).message
        assert_all_gone([process])


@full
def test_a_crash_in_a_trial_ends_the_command_with_the_log():
    done = cli("sweep", write_config(config("--crash-at", 200, "--delay", 0.005, duration="60s")), "--out=out")
    result = last_result()
    assert (done.returncode, result["valid"], result["reasons"][0]["code"]) == (3, False, "server_ended")
    assert "exited with code 7" in done.stderr and "the weights caught fire" in result["reasons"][0]["message"]


@full
def test_a_crash_on_the_first_request_is_explained_by_the_log():
    done = cli("sweep", write_config(config("--crash-at", 1)))
    assert done.returncode == 3 and "the weights caught fire" in done.stderr


@full
@pytest.mark.parametrize("request_number", [1, 50])
def test_a_secret_that_the_server_quotes_is_hidden(request_number):
    file = write_config(config("--hf-token", HUB_TOKEN, "--echo-at", request_number, duration="2s"))
    said = everything_saved(cli("sweep", file, "--out=out"))
    assert "the hub refused [hidden]" in said and HUB_TOKEN not in said


@full
@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--loading", 60], "was still not ready after"), (["--port", 0], r"(?s)had not opened port.*It listens on port")],
)
def test_the_wait_is_bounded(flags, words):
    with managed(*flags, ready_timeout="3s") as server, pytest.raises(loadstone.RunError, match=words):
        server.await_ready(telemetry=False)
    assert its_processes() == []


@full
@pytest.mark.alone
@pytest.mark.parametrize("protocol", ["openai-chat", "http"])
@pytest.mark.parametrize("flag", ["--loading", "--silent"])
def test_the_time_to_be_ready_includes_the_wait_behind_an_open_port(flag, protocol):
    with managed(flag, 2, protocol=protocol) as server:
        server.await_ready(telemetry=True)
        assert 2 < server.summary().ready_s < 2.7


@full
def test_listening_beyond_loopback_gets_a_warning(monkeypatch):
    # Nothing here may really listen there, so the system's table of sockets is what says so.
    def sockets(kind):
        (port,) = [port for _, port in server.tree.listening()]
        places = [("0.0.0.0", port), ("::ffff:127.0.0.1", port), ("192.0.2.1", port + 1)]
        return [SimpleNamespace(status="LISTEN", laddr=SimpleNamespace(ip=ip, port=number)) for ip, number in places]

    monkeypatch.setattr(psutil, "net_connections", sockets)
    with managed() as server:
        port = server.await_ready(telemetry=True).rpartition(":")[2]
    (warning,) = server.warnings
    assert f"listens on 0.0.0.0:{port}, where" in warning


@full
def test_a_server_outside_the_commands_processes_has_no_memory_figure(monkeypatch):
    monkeypatch.setattr("loadstone.machine.process_tree.ProcessTree.listening", lambda tree: [])
    (result,) = loadstone.sweep(config()).results
    assert (result.managed_server.peak_memory_bytes, result.telemetry) == (None, [])
    assert "as with a container" in " ".join(result.warnings)


@full
@pytest.mark.alone
def test_a_busy_orphan_is_the_servers_work_and_not_other_work():
    (result,) = loadstone.sweep(config("--children", "busy", "--delay", 0.05, duration="2s")).results
    (host,) = result.telemetry
    assert 0.3 < host.cpu_cores < 1.3
    # Any real other work is all that the warning may count.
    other = re.search(r"Other work took ([\d.]+)", " ".join(result.warnings))
    assert not other or float(other[1]) < host.machine_cpu_cores - host.cpu_cores + 0.2


@full
def test_energy_is_that_of_the_gpus_that_its_processes_use(monkeypatch):
    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, unsupported)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr("loadstone.procedures.command.describe_system", dict)
    answers = {
        "Count": lambda: 2,
        "HandleByIndex": lambda number: ["GPU-other", "GPU-ours"][number],
        "HandleByUUID": str,
        "UUID": str,
        "ComputeRunningProcesses": lambda gpu: [its_processes(3)[-1] if gpu == "GPU-ours" else psutil.Process()],
        "PowerUsage": lambda gpu: 200_000,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    (result,) = loadstone.sweep(config("--children", "idle", "--delay", 0.02, duration="1.5s")).results
    assert [gpu.uuid for gpu in result.telemetry[0].gpus] == ["GPU-ours"]
    assert result.gpu_joules_per_token == pytest.approx(200 * result.duration_s / (4 * result.counts.ok), rel=0.02)


@full
def test_metrics_are_read_over_tls_and_not_without_telemetry():
    certificates("node.test")
    settings = config("--pem", "node.pem", "--metrics", tls={"ca": "ca.pem", "server_name": "node.test"})
    assert loadstone.sweep(settings).results[0].server_metrics[0].prefix_hit_percent == 25
    (result,) = loadstone.sweep(settings | {"telemetry": False}, out="out").results
    assert (result.server_metrics, result.telemetry, result.managed_server.peak_memory_bytes) == ([], [], None)
    assert "/metrics" not in Path("out/server.log").read_text()


@full
def test_a_real_tensor_server_whose_saved_config_runs_again_from_elsewhere():
    Path("project").mkdir()
    Path("project/serve").symlink_to(LOADSTONE)
    write_config(synthetic(), "project/node.yaml")
    nodes = {"command": ["./serve", "serve", "node.yaml"], "args": {"--port": "{port}", "--name": "ours"}}
    file = write_config({"nodes": nodes, "scenarios": synthetic()["scenarios"]}, "project/config.yaml")
    assert cli("run", file, "--out=out").returncode == 0
    first = Path("out/server.log").read_text()
    assert cli("run", "out/config.yaml", "--out=out", "--overwrite").returncode == 0
    result = json.loads(Path("out/Offline/performance/result.json").read_text())
    assert [host["node"] for host in result["telemetry"]] == ["ours"] and result["server_metrics"] == []
    second = Path("out/server.log").read_text()
    assert first.count("Ready at") == second.count("Ready at") == 1 and first != second
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", int(result["nodes"][0]["url"].rpartition(":")[2])))


@full
def test_real_triton_over_grpc(monkeypatch):
    needs("triton")
    # This writes the model's files, and shows how the server is started.
    starts = []
    monkeypatch.setattr(peer_servers, "running", lambda *how, **names: nullcontext(starts.append((how[0], names))))
    with peer_servers.triton(Path.cwd(), {"same": TritonModel({"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)")}):
        ((words, environment),) = starts
    command = ["env", *(f"{name}={value}" for name, value in environment.items()), *map(str, words)]
    command = [word for word in command if not word.startswith(("--http-", "--grpc-port", "--exit-timeout"))]
    nodes = {"command": [*command, "--allow-http=false", "--grpc-port={port}"], "protocol": "triton-grpc"}
    (result,) = loadstone.sweep({"nodes": nodes}, concurrency=[2], requests=20, out="out").results
    assert result.valid and result.managed_server.peak_memory_bytes > 20e6
    assert not any("listens on" in warning for warning in result.warnings)
    assert "successfully unloaded" in Path("out/server.log").read_text()
