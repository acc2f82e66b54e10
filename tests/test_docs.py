"""The manual's examples run as written."""

import re
import runpy
import subprocess
from pathlib import Path

from network_support import node
from support import ROOT, cli


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/config_reference.py"))
    assert script["PAGE"].read_text() == script["render"](), "run scripts/config_reference.py"


def test_the_plugin_example():
    Path("parity.py").write_text(blocks("docs/plugins.md", "python")[0])
    Path("c.yaml").write_text(blocks("docs/plugins.md", "yaml")[0])
    assert "right 100" in cli("run", "c.yaml").stdout
    assert cli("run", "c.yaml", "--set", "model.modulus=3").returncode == 1


def test_the_config_example():
    Path("c.yaml").write_text(blocks("docs/running.md", "yaml")[0])
    assert cli("run", "c.yaml").returncode == 0


def test_the_python_example(capsys):
    exec(blocks("docs/running.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("Offline True")


def test_the_node_examples():
    Path("c.yaml").write_text(blocks("docs/nodes.md", "yaml")[0])
    assert "local-2" in cli("run", "c.yaml").stdout
    with node("synthetic") as server:
        command = blocks("docs/nodes.md", "sh")[0].replace("http://127.0.0.1:8000", server.url)
        assert '"data":[1.5,2.0]' in subprocess.check_output(command, shell=True, text=True)
