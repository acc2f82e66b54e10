"""The manual's examples run as written."""

import csv
import json
import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import onnx.parser
import pytest

from support.nodes import node, response, scripted
from support.runs import LOADSTONE, ROOT, cli, synthetic, write_config
from support.streams import llm_server


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/config_reference.py"))
    assert script["PAGE"].read_text() == script["render"](), "run scripts/config_reference.py"


@pytest.fixture
def examples():
    for source in blocks("docs/plugins.md", "python"):
        Path(source.split()[1]).write_text(source)
    Path("c.yaml").write_text(blocks("docs/plugins.md", "yaml")[0])


@pytest.mark.full
def test_the_plugin_examples(examples):
    assert "right 100" in cli("run", "c.yaml").stdout
    assert cli("run", "c.yaml", "--set", "model.modulus=3").returncode == 1
    assert "right 100" in cli("run", "c.yaml", "--set", "model=remote.py:Remote", "--set", "engine.instances=4").stdout
    with scripted(lambda request: response({"rests": [row % 2 for row in json.loads(request.body)["rows"]]})) as server:
        assert "right 100" in cli("run", "c.yaml", "--node", server.url, "--protocol", "rows.py:Rows").stdout


@pytest.mark.full
def test_the_language_model_examples():
    Path("riddles.py").write_text(blocks("docs/plugins.md", "py")[0])
    Path("c.yaml").write_text(blocks("docs/llm.md", "yaml")[0])
    with llm_server() as server:
        load = ["--node", server.chat, "--concurrency=1", "--requests=2", "--warmup=0"]
        assert "TTFT" in cli("sweep", "c.yaml", *load).stdout and server.bodies[-1]["temperature"] == 0
        assert cli("sweep", *load, "--set=dataset=riddles.py:Riddles").returncode == 0
    assert [message["role"] for message in server.bodies[-1]["messages"]] == ["user", "assistant", "user"]


@pytest.mark.full
def test_the_language_model_plugin_example():
    Path("parrot.py").write_text(blocks("docs/plugins.md", "py")[1])
    Path("c.yaml").write_text("model: parrot.py:Parrot")
    assert "TTFT" in cli("sweep", "c.yaml", "--concurrency=2", "--requests=4").stdout


def test_the_same_plugins_from_an_installed_package(examples):
    Path("extras-1.dist-info").mkdir()
    Path("extras-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1\n")
    groups = {"suts": "parity = parity:Parity", "datasets": "numbers = parity:Numbers", "protocols": "rows = rows:Rows"}
    Path("extras-1.dist-info/entry_points.txt").write_text(
        "".join(f"[loadstone.{group}]\n{entry}\n" for group, entry in groups.items())
    )
    installed = os.environ | {"PYTHONPATH": str(Path.cwd())}
    assert {"parity", "numbers", "rows"} <= set(cli("list", env=installed).stdout.split())
    assert (
        "right 100" in cli("run", "c.yaml", "--set", "model=parity", "--set", "dataset=numbers", env=installed).stdout
    )


@pytest.mark.full
def test_the_model_file_example():
    graph = '<ir_version: 9, opset_import: ["" : 17]> g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(graph), "model.onnx")
    Path("inputs.jsonl").write_text('{"x": [1, 2.5], "y_true": [-1, -2.5]}')
    Path("c.yaml").write_text(blocks("docs/own-files.md", "yaml")[0])
    assert cli("run", "c.yaml", "--out", "out").returncode == 0
    assert cli("run", "model.onnx", "--duration=100ms").returncode == 0
    assert "Nothing was scored" in cli("run", "model.onnx", "--set=dataset.path=inputs.jsonl", "--mode=accuracy").stdout
    assert "match 100" in cli("run", "out/config.yaml", "--mode", "accuracy").stdout


def test_the_config_example():
    Path("c.yaml").write_text(blocks("docs/running.md", "yaml")[0])
    assert cli("run", "c.yaml").returncode == 0


@pytest.mark.full
@pytest.mark.alone
def test_the_decisions(real_data):
    rows = (real_data / "sst2/dev.tsv").read_text().splitlines()[:101]
    with Path("reviews.csv").open("w") as file:
        csv.writer(file).writerows(row.split("\t") for row in rows)
    Path("spike.yaml").write_text(blocks("docs/decisions.md", "yaml")[0])
    answers = ["The best of 6 cells", "That is extrapolated", "to get back to p99 latency within 100 ms"]
    for command, answer in zip(blocks("docs/decisions.md", "sh"), answers, strict=True):
        assert answer in cli(*shlex.split(command.replace("\\\n", ""))[1:]).stdout


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(("latency", "code", "opening"), [("2ms", 0, "### Passed"), ("3ms", 1, "### Worse")])
def test_the_ci_recipe(latency, code, opening):
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for each in ("2ms", latency):
        subprocess.run([*git, "add", write_config(synthetic(each), "bench.yaml")], check=True)
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message=m"], check=True)
    path = f"{Path(LOADSTONE).parent}:{os.environ['PATH']}"
    job = os.environ | {"BASE": "HEAD~1", "PATH": path, "GITHUB_STEP_SUMMARY": "page.md"}
    assert subprocess.run(["bash", "-ec", blocks("docs/regressions.md", "bash")[0]], env=job).returncode == code
    assert Path("page.md").read_text().startswith(opening) and "| commit |" in Path("page.md").read_text()


@pytest.mark.full
def test_the_node_examples():
    Path("c.yaml").write_text(blocks("docs/nodes.md", "yaml")[0])
    assert "local-2" in cli("run", "c.yaml").stdout
    with node("synthetic") as server:
        command = blocks("docs/nodes.md", "sh")[0].replace("http://127.0.0.1:8000", server.url)
        assert '"data":[1.5,2.0]' in subprocess.check_output(command, shell=True, text=True)


PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}

    broken, linked = [], set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(target := (page.parent / name).resolve() if name else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == [] and set(PAGES) <= linked
