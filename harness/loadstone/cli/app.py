"""The commands, their flags and their exit codes."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from loadstone import api
from loadstone.cli.display import Display, discard_output, show_log
from loadstone.cli.listing import show_catalog
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.yaml_reader import read_value
from loadstone.errors import InputError, RunError
from loadstone.plugins.registry import DATASETS
from loadstone.procedures.run import run_scenarios

VERDICT_FAILED, BAD_INPUT, STOPPED, INTERRUPTED = 1, 2, 3, 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set any config key. Repeatable.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"loadstone {version('loadstone')}")
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Inference benchmarks on MLCommons' LoadGen. Try: loadstone run synthetic"""


@app.command()
def run(
    config: Annotated[str | None, typer.Argument(help="A YAML file or a preset's name. Optional with --node.")] = None,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Offline, SingleStream, MultiStream or Server. Repeatable."),
    ] = None,
    mode: Annotated[str | None, typer.Option("--mode", metavar="MODE", help="performance, accuracy or both.")] = None,
    qps: Annotated[str | None, typer.Option(metavar="RATE", help="Server's queries a second, or auto.")] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Each scenario's min_duration, such as 30s.")
    ] = None,
    user_conf: Annotated[Path | None, typer.Option(metavar="FILE", help="An MLPerf user.conf.")] = None,
    node: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Send samples to this node. Repeatable.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="NAME", help="kserve-http or mlperf-json.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model's name on the server.")] = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The result folder.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print each result as a line of JSON.")] = False,
) -> None:
    """Run MLPerf scenarios and give a verdict."""
    with _exit_codes():
        flags = Flags(
            _overrides(settings), scenario or (), mode, qps, duration, user_conf, out, node or (), protocol, model
        )
        summary = run_scenarios(load_run_config(config, flags), Display(json=json), overwrite=overwrite)
    raise typer.Exit(0 if summary.valid else VERDICT_FAILED)


@app.command()
def serve(
    config: Annotated[str, typer.Argument(help="A YAML file or a preset's name.")],
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where to listen. The default is 127.0.0.1.")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="NUMBER", help="The default is 8000; 0 takes a free one.")] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The node's name in results.")] = None,
    settings: Settings = None,
) -> None:
    """Serve a model as a node, over KServe v2 and MLPerf's protocol."""
    show_log()
    with _exit_codes():
        api.serve(config, host=host, port=port, name=name, overrides=_overrides(settings))


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="A preset's name; `loadstone list` shows them.")],
    file: Annotated[Path | None, typer.Argument(help="Where to write it. The default is PRESET.yaml.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a preset as a config to edit."""
    with _exit_codes():
        path = api.init(preset, file, overwrite=overwrite)
    print(f"Wrote {path}. Edit it, then: loadstone run {path}")


@app.command("list")
def list_(
    topic: Annotated[
        str | None, typer.Argument(help="A plugin's name for its options, or `config` for all other keys.")
    ] = None,
) -> None:
    """Show presets, plugins and their options."""
    with _exit_codes():
        show_catalog(api.catalog(), topic)


@app.command()
def data(
    name: Annotated[str, typer.Argument(help="The data set.")] = "squad",
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to put it.")] = Path(),
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A mirror of the same file.")] = None,
) -> None:
    """Download a data set and verify its checksum."""
    with _exit_codes():
        path = api.data(name, folder, url=url)
    print(f"{path} is verified. Use it with: --set dataset.path={path}")
    print(DATASETS.find(DATASETS.absolute(name)).download.credit)


def _overrides(settings: list[str] | None) -> dict[str, Any]:
    overrides = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals or not value.strip() or not all(key.strip().split(".")):
            raise InputError(
                f"--set {key}: write KEY=VALUE, such as --set engine.max_batch=8, or KEY=null to remove a key."
            )
        overrides[key.strip()] = read_value(value, f"--set {key}")
    return overrides


@contextmanager
def _exit_codes() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else STOPPED) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None


def _interrupt(received: int, frame: object) -> None:
    if received == signal.SIGHUP:
        discard_output(sys.stdout, sys.stderr)
    # Saving the partial result takes a moment, and an impatient second Ctrl-C would lose it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # Under nohup it is already ignored, and stays so.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _interrupt)
    app(prog_name="loadstone")
