"""The package as users get it, away from this checkout."""

import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.nodes import node
from support.runs import ROOT

pytestmark = pytest.mark.full
PINNED = ("--constraint", ROOT / "constraints.txt")


def sh(*command, code=0):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    sh("git", "clone", ROOT, folder := tmp_path_factory.mktemp("clone"))
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    sh(sys.executable, "-m", "build", "--outdir", clone / "dist", clone)
    return next((clone / "dist").glob("*.whl")).as_uri()


@pytest.fixture(scope="module")
def servers():
    with node("synthetic") as tensors, node("synthetic-llm") as llm:
        yield tensors.url, f"{llm.url}/v1/chat/completions"


def python(version):
    if version == f"3.{sys.version_info.minor}":
        return sys.executable
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba, to install Python {version}")
    prefix = Path("python").absolute()
    sh("micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", f"python={version}")
    return prefix / "bin/python"


def install(*arguments, using=sys.executable):
    if not Path("venv").exists():
        sh(using, "-m", "venv", "venv")
    sh("venv/bin/pip", "install", "--no-compile", *arguments)


def loadstone(*arguments, code=0):
    return sh("venv/bin/loadstone", *arguments, code=code)


def assert_the_base_install_works(tensors, llm):
    assert not list(Path("venv").glob("lib/*/site-packages/torch"))
    assert "VALID." in loadstone("sweep", "--node", tensors, "--qps=100", "--duration=1s", "--out=out").split()
    assert "TTFT" in loadstone("sweep", "--node", llm, "--concurrency=2", "--requests=4", "--output-tokens=8")
    Path("rows.csv").write_text("x,label\n0,0\n1,1\n")
    table = "--set=dataset={kind: table, path: rows.csv}"
    assert "top1 100" in loadstone("run", "synthetic", table, "--mode=accuracy", "--set=nodes.local=1")
    assert "Example:" in loadstone("run", "--help") and "Measure:" in loadstone("--help")
    assert "Wrote" in loadstone("init", "synthetic") and "csv" in loadstone("report", "out", "--csv")


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_base_install_from_a_wheel(wheel, servers, version):
    # The pins are for 3.11. On the others, the newest versions are tried.
    install(*(PINNED if version == "3.11" else ()), f"loadstone @ {wheel}", using=python(version))
    assert_the_base_install_works(*servers)


def test_the_base_install_at_its_lowest_versions(wheel, servers):
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    lowest = re.findall(r"(\S+)>=([\d.]+)", setup["options"]["install_requires"])
    assert len(lowest) == len(setup["options"]["install_requires"].split())
    install(f"loadstone @ {wheel}", *map("==".join, lowest), using=python("3.11"))
    assert_the_base_install_works(*servers)


def test_from_git_each_extra_is_asked_for_and_then_does_its_job(clone, servers):
    def add(extra, *command, code=0):
        assert re.search(rf"pip install .*\[{extra}\]", loadstone(*command, code=2))
        install(*PINNED, f"loadstone[{extra}] @ git+file://localhost{clone}")
        return loadstone(*command, code=code)

    install(*PINNED, f"loadstone @ git+file://localhost{clone}")
    assert_the_base_install_works(*servers)
    # A node speaks no gRPC, so this shows only that the call is made.
    assert "grpc://" in add("grpc", "sweep", "--node", servers[0], "--protocol=kserve-grpc", code=3)
    soundfile.write("tone.wav", np.zeros(800), 8000)
    Path("sounds.csv").write_text("audio\ntone.wav\n")
    sounds = "--set=dataset={kind: table, path: sounds.csv, sample_rate: 16000}"
    assert "[1, 1600]" in add("audio", "run", "synthetic", sounds, "--mode=accuracy", "--scenario=Offline")
    Path("news.csv").write_text("article,highlights\nA cat sat down.,A cat sat.\n")
    news = "--set=dataset={kind: summaries, path: news.csv}"
    assert "rouge1" in add("rouge", "run", "synthetic-llm", news, "--mode=accuracy", "--scenario=Offline")
    bert = ["run", "bert-squad", "--scenario=Offline", "--duration=1s", "--set=dataset.limit=5", "--mode=performance"]
    assert "VALID." in add("models", *bert, "--set=model.runtime=torch").split()
    assert "VALID." in add("openvino", *bert, "--set=model.runtime=openvino").split()
    install(*PINNED, f"loadstone[all] @ git+file://localhost{clone}")
    program = "import google.auth, loadstone, ray; print(list(loadstone.load('out').to_pandas()))"
    assert "latency_ms.p99" in sh("venv/bin/python", "-c", program)


@pytest.mark.alone
def test_the_readmes_first_command_in_a_fresh_clone():
    sh("git", "clone", ROOT, "clone")
    assert "VALID." in sh("clone/scripts/run").split()
