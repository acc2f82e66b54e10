"""What must not change by accident: the layers, the public names, and stored results."""

import ast
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import loadstone
from loadstone.cli.app import app
from loadstone.node.metrics import Metrics
from loadstone.node.pages import Pages
from loadstone.store.saved import read_saved
from support.runs import FORMAT_1, ROOT

CORE = ROOT / "harness/loadstone"
# Each is imported only under these.
CONFINED = {
    "mlperf_loadgen": "worker.loadgen_driver",
    "ray": "supervisor.cluster",
    "grpc": "dispatch.grpc",
    "torch": "profiling",
    "matplotlib": "reports",
    "typer": "cli",
    "rich": "cli",
}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_heavy_libraries_are_imported_in_one_place_each():
    faults = []
    for file in CORE.rglob("*.py"):
        own = ".".join(file.relative_to(CORE).with_suffix("").parts)
        for name in imports(file):
            if not own.startswith(CONFINED.get(name.partition(".")[0], "")):
                faults.append(f"{own} imports {name}")
    assert faults == []


@pytest.mark.parametrize(("package", "other"), [("suts", "loadstone_datasets"), ("datasets", "loadstone_suts")])
def test_plugins_use_only_public_names(package, other):
    used = {name for file in (ROOT / package).rglob("*.py") for name in imports(file)}
    assert {name.removeprefix("loadstone.") for name in used if name.startswith(("loadstone.", other))} <= set(
        loadstone.__all__
    )


def surface():
    for name in loadstone.__all__:
        value = getattr(loadstone, name)
        yield f"name {name}" + (
            f"({', '.join(inspect.signature(value).parameters)})" if inspect.isfunction(value) else ""
        )
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name} {' '.join(option for parameter in command.params for option in parameter.opts)}"
    catalog = loadstone.catalog()
    yield from (f"key {key}" for key in catalog["config"])
    yield from (f"{family} {' '.join(catalog[family])}" for family in ("presets", "protocols"))
    yield from (
        f"{family} {kind} {' '.join(plugin['options'])}"
        for family in ("models", "datasets")
        for kind, plugin in catalog[family].items()
    )
    yield f"result {' '.join(loadstone.Result.model_fields)}"
    yield from (f"route {rule.rule}" for rule in Pages(None, Metrics())._app.url_map.iter_rules())


def test_the_public_surface_is_the_pinned_one():
    assert sorted(surface()) == (ROOT / "tests/public_surface.txt").read_text().splitlines()


def test_a_result_folder_of_format_1_opens_whole():
    shutil.copytree(FORMAT_1, "old")
    accuracy, timed = read_saved(Path("old")).summary.results
    assert (accuracy.accuracy, timed.valid, timed.counts.ok) == ({"coverage": 100}, True, 64)
    assert "p90 estimate" in loadstone.report("old", csv=True).read_text()
    assert len(Path("old/SingleStream/performance/queries.csv").read_text().splitlines()) == 65
    assert loadstone.run("old/config.yaml", out="new").valid
    assert loadstone.compare("old", "new").changes[0]["change_percent"] is not None


@pytest.mark.full
def test_a_base_install_drives_a_server():
    from support.nodes import node

    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["git", "clone", "--quiet", ROOT, "clone"], check=True)
    subprocess.run(
        ["venv/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", "./clone"], check=True
    )
    assert not list(Path("venv").glob("lib/*/site-packages/torch"))
    with node("synthetic") as server:
        command = ["venv/bin/loadstone", "sweep", "--node", server.url, "--qps=100", "--duration=1s"]
        assert subprocess.run(command).returncode == 0
        refusal = subprocess.run([*command, "--protocol=kserve-grpc"], capture_output=True, text=True)
    assert refusal.returncode == 2 and '".[grpc]"' in refusal.stderr
