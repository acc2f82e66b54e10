"""The first release, taken from the repository's history, works with this one."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import loadstone
from support.runs import DISTILBERT, ROOT, read_json, write_config

pytestmark = pytest.mark.full

COMMIT = "a52e349"
SHORT = {"scenarios": {"Offline": {"min_duration": "0s"}}}
WORKLOADS = {
    "synthetic": ({"kind": "synthetic"}, {"kind": "synthetic", "count": 20}),
    "bert": ({"kind": "bert", "name": DISTILBERT, "runtime": "torch"}, {"kind": "squad"}),
    "image": ({"kind": "image", "name": "microsoft/resnet-50", "runtime": "torch"}, {"kind": "imagenet", "limit": 4}),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's whole history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def environment(source):
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(source / part) for part in ("harness", "suts", "datasets"))}


def run(source, config, out):
    command = [sys.executable, "-m", "loadstone", "run", config, "--out", out]
    done = subprocess.run(command, env=environment(source), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [read_json(Path(out, path)) for path in read_json(Path(out, "summary.json"))["results"]]


@contextmanager
def serving(source, model):
    command = [sys.executable, "-m", "loadstone", "serve", write_config({"model": model}, "node.yaml"), "--port=0"]
    with subprocess.Popen(command, env=environment(source), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[1] for line in process.stderr if (found := re.search(r"Ready at (\S+\d)", line)))
        finally:
            process.kill()


def test_the_release_is_what_runs_under_its_environment(release):
    code = "import loadstone; print(loadstone.__file__)"
    assert str(release) in subprocess.check_output([sys.executable, "-c", code], env=environment(release), text=True)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_client_of_each_works_with_a_node_of_the_other(release, workload):
    model, dataset = WORKLOADS[workload]
    results = []
    for out, client, server in (("new", ROOT, release), ("old", release, ROOT)):
        with serving(server, model) as url:
            config = write_config({"dataset": dataset, "nodes": {"urls": [url]}, "mode": "accuracy", **SHORT})
            results += run(client, config, out)
    new, old = results
    assert new["accuracy"] == pytest.approx(old["accuracy"]) and new["accuracy"]["coverage"] == 100
    # The old client's saved config and results serve the new one.
    assert loadstone.report("old").exists() and loadstone.compare("old", "new").valid


def test_its_manuals_plugins_and_its_saved_config_still_run(release):
    manual = (release / "docs/plugins.md").read_text()
    for source in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        Path(source.split()[1]).write_text(source)
    Path("c.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    before, after = run(release, "c.yaml", "old"), run(ROOT, "old/config.yaml", "new")
    assert [result["accuracy"] for result in after] == [result["accuracy"] for result in before]
    assert {"right": 100, "coverage": 100} in [result["accuracy"] for result in after]


def test_every_public_name_of_the_release_is_still_there(release):
    now = (ROOT / "tests/public_surface.txt").read_text().splitlines()
    pinned = {tuple(re.findall(r"[^\s(),]+", line.partition(" position ")[0])) for line in now}
    for line in (release / "tests/public_surface.txt").read_text().splitlines():
        words = re.findall(r"[^\s(),]+", line)
        leading = 1 if words[0] in ("presets", "protocols", "result") else 2
        expected = {(*words[:leading], name) for name in words[leading:]} or {tuple(words)}
        assert expected <= pinned
