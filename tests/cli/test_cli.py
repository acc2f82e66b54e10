import hashlib
import json
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from typer.testing import CliRunner

import loadstone
from loadstone.cli.app import app
from support.runs import LOADSTONE, cli, plugin, saved_result, started, synthetic, write_config


def test_help_loads_neither_torch_nor_loadgen():
    done = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "loadstone.cli.app" in imported
    assert not imported & {"torch", "mlperf_loadgen", "transformers", "onnxruntime"}


def test_a_command_run_in_process_leaves_later_calls_quiet(capsys):
    assert CliRunner().invoke(app, ["run", "absent.yaml"]).exit_code == 2
    assert loadstone.run(synthetic(mode="accuracy")).valid
    assert capsys.readouterr().out == ""


def test_json_is_one_document_a_result_and_nothing_else():
    config = synthetic(model=plugin("Faulty", fault="none"), mode="both")
    done = cli("run", write_config(config), "--json", "--out", "out")
    assert [json.loads(line) for line in done.stdout.splitlines()] == [saved_result(mode="accuracy"), saved_result()]
    assert "a plugin's own chatter" in done.stderr
    assert done.stderr.index("Predicted duration") < done.stderr.index("Offline accuracy: valid")
    assert "\x1b" not in done.stderr


def test_a_reader_that_goes_away_costs_no_result():
    with started("run", write_config(synthetic(mode="both")), "--json", "--out", "out") as process:
        process.stdout.close()
        assert process.wait(60) == 0
    assert saved_result()["valid"]


def test_a_failed_verdict_exits_1_and_prints_its_fix():
    # LoadGen plans so few samples that no machine takes the whole duration over them.
    done = cli("run", write_config(synthetic()), "--set", "scenarios.offline.expected_qps=0.01", "--duration=30s")
    assert done.returncode == 1
    assert "INVALID" in done.stdout and "Fix: Set scenarios.Offline.expected_qps" in done.stdout


def test_a_terminal_gets_live_progress():
    ours, theirs = pty.openpty()
    # The model's sleep makes the run last 1.5 s, or longer on a slow machine.
    offline = {"min_duration": "0s", "min_queries": 150}
    config = synthetic("10ms", engine={"instances": 1, "max_batch": 1}, scenarios={"Offline": offline})
    command = [LOADSTONE, "run", write_config(config)]
    screen = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"outstanding" in screen and b"\x1b[2K" in screen


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "engine.max_bach=2"], "Did you mean 'max_batch'?"),
        (["--duration", "30"], "Write 30ms or 30s"),
        (["--set", "dataset={kind: squad, path: gone.json}"], "gone.json does not exist"),
        (["--set", "dataset={kind: squad, path: empty.json}"], "empty.json is empty"),
        (["--set", "dataset={kind: squad, path: config.yaml}"], "not valid JSON"),
        (["--set", "dataset=squad"], "Set dataset.tokenizer"),
        (["--set", "accuracy.f1="], "write KEY=VALUE"),
        (["--set", "engine.max_btach=null"], "Did you mean 'max_batch'?"),
        (["--scenario", "Offline", "--set", "scenarios.Server.qsp=1"], "Did you mean 'qps'?"),
        (["--scenario", "Sever"], "Did you mean 'Server'?"),
        (["--user-conf", "gone.conf"], "gone.conf does not exist"),
        (["--out", "empty.json/results"], "is a file"),
    ],
)
def test_bad_input_exits_2_before_the_model_loads(arguments, expected):
    Path("empty.json").touch()
    done = cli("run", write_config(synthetic(model=plugin("Faulty", fault="none"))), *arguments)
    assert (done.returncode, expected in done.stderr) == (2, True), done.stderr
    assert not Path("loaded").exists() and not Path("results").exists()


def test_a_missing_extra_names_the_install_command():
    Path("sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    done = cli("run", "bert-squad", env=os.environ | {"PYTHONPATH": str(Path.cwd())})
    assert (done.returncode, '-m pip install -c constraints.txt -e ".[models]"' in done.stderr) == (2, True)


def test_cuda_with_no_gpu():
    done = cli("run", "bert-squad", "--set", "model.device=cuda", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, "Set model.device: cpu" in done.stderr, "Loading" in done.stderr) == (2, True, False)


def test_init_writes_a_config_that_runs_and_keeps_an_edited_one():
    assert cli("init", "synthetic").returncode == 0
    assert cli("run", "synthetic.yaml", "--scenario", "Offline", "--duration", "0s").returncode == 0
    Path("synthetic.yaml").write_text("edited")
    assert (cli("init", "synthetic").returncode, Path("synthetic.yaml").read_text()) == (2, "edited")
    assert "Did you mean 'bert-squad'?" in cli("init", "bert-sqad").stderr


def test_list_shows_presets_plugins_and_options():
    assert {"bert-large-squad", "squad", "synthetic"} <= set(cli("list").stdout.split())
    assert "[fp32]" in cli("list", "bert").stdout
    assert "scenarios.Server.latency_bound" in cli("list", "config").stdout


@pytest.fixture
def mirror(real_data):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=real_data / "squad")) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_data_keeps_only_the_published_file(mirror):
    def download(name):
        return cli("data", "squad", "--dir", "sets", "--url", f"{mirror}/{name}")

    wrong, missing = download("dev-every53.json"), download("gone.json")
    assert (wrong.returncode, "SHA-256" in wrong.stderr) == (3, True)
    assert (missing.returncode, "HTTP 404" in missing.stderr) == (3, True)
    assert not Path("sets").exists()

    saved = Path("sets/dev-v1.1.json")
    assert download("dev-v1.1.json").returncode == 0
    assert hashlib.md5(saved.read_bytes()).hexdigest() == "3e85deb501d4e538b6bc56f786231552"
    assert download("gone.json").returncode == 0, "a good copy needs no download"
    saved.write_text("edited")
    assert (download("dev-v1.1.json").returncode, saved.read_text()) == (2, "edited")


def test_built_in_data_sets_and_model_descriptions_need_no_torch():
    script = """
import sys
from loadstone.config.loading import Flags, load_run_config
config = load_run_config("bert-squad", Flags()).config
dataset = config.dataset.create()
dataset.open(config.model.create().describe())
print(len(dataset) > 60, "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_list_shows_the_options_of_a_users_own_class():
    assert "fault" in cli("list", plugin("Faulty")["kind"]).stdout.split()


def test_a_csv_that_cannot_be_written_is_no_traceback():
    cli("run", write_config(synthetic()), "--out", "out")
    Path("out/Offline/performance/queries.csv").mkdir()
    done = cli("report", "out", "--csv")
    assert done.returncode == 3 and "cannot write to out" in done.stderr
