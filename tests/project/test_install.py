"""The package as users get it, away from this checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.runs import ROOT

pytestmark = pytest.mark.full


def sh(*command):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_runs_the_bert_preset(source):
    sh("git", "clone", ROOT, "clone")
    url = f"git+file://localhost{Path('clone').absolute()}"
    if source == "wheel":
        sh(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        url = next(Path("dist").absolute().glob("*.whl")).as_uri()
    sh(sys.executable, "-m", "venv", "venv")
    sh("venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", f"loadstone[models] @ {url}")
    assert (
        "VALID." in sh("venv/bin/loadstone", "run", "bert-squad", "--scenario", "Offline", "--duration", "2s").split()
    )


@pytest.mark.alone
def test_the_readmes_first_command_in_a_fresh_clone():
    sh("git", "clone", ROOT, "clone")
    assert "VALID." in sh("clone/scripts/run").split()
