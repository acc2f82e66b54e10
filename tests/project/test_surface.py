"""What must not change by accident: where libraries are imported, the public names, and stored results."""

import ast
import inspect
import shutil
import typing
from contextlib import closing
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

import loadstone
from loadstone.cli.app import app
from loadstone.node.metrics import Metrics
from loadstone.node.pages import Pages
from loadstone.store.saved import read_saved
from loadstone.trial.fault import Status
from loadstone.trial.records import RecordFile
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


def arguments(prefix, function):
    yield prefix
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for position, parameter in enumerate(parameters, 1):
        # A caller may give these by position, so their order is public too.
        positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{prefix}({parameter.name}) position {position}" if positional else f"{prefix}({parameter.name})"


def members(name, kind):
    """The methods and attributes that Loadstone's own classes give `kind`."""
    for ancestor in kind.__mro__:
        if not ancestor.__module__.startswith("loadstone."):
            continue
        for member in {*vars(ancestor), *inspect.get_annotations(ancestor)}:
            if member.startswith(("_", "model_")) and member not in ("__len__", "model_name"):
                continue
            if inspect.isroutine(vars(ancestor).get(member)) and callable(getattr(kind, member)):
                yield from arguments(f"method {name}.{member}", getattr(kind, member))
            else:
                yield f"attribute {name}.{member}"


def result_keys(model, prefix=""):
    for key, field in model.model_fields.items():
        yield prefix + key
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if inspect.isclass(kind) and not typing.get_args(kind) and issubclass(kind, BaseModel):
                yield from result_keys(kind, f"{prefix}{key}.")


def surface():
    for name in loadstone.__all__:
        value = getattr(loadstone, name)
        yield f"name {name}"
        if inspect.isfunction(value):
            yield from arguments(f"name {name}", value)
        elif inspect.isclass(value) and value not in (loadstone.Result, loadstone.Summary):
            yield from members(name, value)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        yield from (f"command {name} {option}" for parameter in command.params for option in parameter.opts)
    catalog = loadstone.catalog()
    yield from (f"key {key}" for key in catalog["config"])
    for family in ("presets", "protocols", "models", "datasets"):
        yield from (f"{family} {kind}" for kind in catalog[family])
    for family in ("models", "datasets"):
        for kind, plugin in catalog[family].items():
            yield from (f"{family} {kind} {option}" for option in plugin["options"])
    yield from (f"result {key}" for key in result_keys(loadstone.Result))
    yield from (f"summary {key}" for key in loadstone.Summary.model_fields)
    with closing(RecordFile()) as records:
        yield from (f"column {name}" for name in records.columns(Status.ABANDONED))
    yield from (f"route {rule.rule}" for rule in Pages(None, Metrics())._app.url_map.iter_rules())


def test_the_public_surface_is_the_pinned_one():
    assert sorted(set(surface())) == (ROOT / "tests/public_surface.txt").read_text().splitlines()


def test_a_result_folder_of_format_1_opens_whole():
    shutil.copytree(FORMAT_1, "old")
    accuracy, timed = read_saved(Path("old")).summary.results
    assert (accuracy.accuracy, timed.valid, timed.counts.ok) == ({"coverage": 100}, True, 64)
    assert "p90 estimate" in loadstone.report("old", csv=True).read_text()
    assert len(Path("old/SingleStream/performance/queries.csv").read_text().splitlines()) == 65
    assert loadstone.run("old/config.yaml", out="new").valid
    assert loadstone.compare("old", "new").changes[0]["change_percent"] is not None
