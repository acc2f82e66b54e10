"""Starts the program, handles its signals, and defines the commands that measure nothing."""

import gc
import io
import signal
import sys
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

import loadstone
from loadstone.cli import completion
from loadstone.cli.conventions import (
    Figures,
    Json,
    Out,
    Overwrite,
    Settings,
    argument,
    exit_codes,
    flag,
    one_of,
    overrides,
    run_and_exit,
    switch,
)
from loadstone.cli.help_pages import RESULTS, Commands, command
from loadstone.cli.measuring import commands
from loadstone.cli.streams import discard_output, show_log
from loadstone.rules.rounds import ROUNDS
from loadstone.toolkit.interrupts import STOP_SIGNALS

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"loadstone {version('loadstone')}")
        raise typer.Exit


@app.callback()
def _global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Inference benchmarks on MLCommons' LoadGen. Try: loadstone run synthetic"""


app.add_typer(commands)


@command(app, "serve synthetic --port 8000")
def serve(
    config: Annotated[
        str,
        argument("CONFIG", "A YAML file, a preset, a model file or a hub model's name.", completion.presets_or_files),
    ],
    host: Annotated[str | None, flag("ADDRESS", "Where to listen. The default is 127.0.0.1.")] = None,
    port: Annotated[int | None, flag("NUMBER", "The default is 8000; 0 takes a free one.")] = None,
    name: Annotated[str | None, flag("TEXT", "The node's name in results.")] = None,
    settings: Settings = None,
) -> None:
    """Serve a model as a node, over KServe v2 and MLPerf's protocol."""
    show_log()
    with exit_codes():
        loadstone.serve(config, host=host, port=port, name=name, overrides=overrides(settings))


@command(app, "check tree")
def check(
    tree: Annotated[Path, argument("TREE", "The folder that holds `open` or `closed`.")],
    round_: Annotated[str | None, one_of(list(ROUNDS), "{}. The default is told from the seeds.", "--round")] = None,
    checker: Annotated[Path | None, flag("PATH", "Also run MLCommons' checker, from this checkout or script.")] = None,
    json: Json = False,
) -> None:
    """Check a submission tree, more strictly than MLCommons does."""
    run_and_exit(lambda: loadstone.check(tree, round=round_, checker=checker), json=json)


@command(app, "report before --csv")
def report(
    folder: Annotated[Path, argument("DIR", "A result folder, or one with LoadGen's logs.")],
    csv: Annotated[bool, switch("--csv", "Also write each result's records as queries.csv.")] = False,
) -> None:
    """Rebuild a result folder's report.html."""
    with exit_codes():
        page = loadstone.report(folder, csv=csv)
    exported = csv and any(folder.rglob("queries.csv"))
    print(f"Wrote {page}, and a queries.csv beside each result" if exported else f"Wrote {page}")
    if csv and not exported:
        print("warning: these results hold no records, so no CSV was written.", file=sys.stderr)


@command(app, "compare before after --max-regression 10% --figure score")
def compare(
    folders: Annotated[list[Path], argument("DIR DIR...", "Result folders, the baseline first.")],
    max_regression: Annotated[str | None, flag("PERCENT", "Exit with 1 unless nothing is worse by more.")] = None,
    figures: Figures = None,
    markdown: Annotated[Path | None, flag("FILE", "Also write the verdict for a pull request.", group=RESULTS)] = None,
    junit: Annotated[Path | None, flag("FILE", "Also write a JUnit test case for each figure.", group=RESULTS)] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Say whether saved runs really differ, or gate a change on it."""
    files = {"markdown": markdown, "junit": junit, "out": out}
    run_and_exit(
        lambda: loadstone.compare(
            *folders, max_regression=max_regression, figures=figures, overwrite=overwrite, **files
        ),
        json=json,
    )


@command(app, "trend results --figure score")
def trend(
    folder: Annotated[Path, argument("DIR", "A folder of result folders.")],
    figures: Figures = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Plot saved results over time, and mark the steps."""
    run_and_exit(lambda: loadstone.trend(folder, figures=figures, out=out, overwrite=overwrite), json=json)


@command(app, "init synthetic my.yaml")
def init(
    preset: Annotated[str, argument("PRESET", "A preset's name; `loadstone list` shows them.", completion.presets)],
    file: Annotated[Path | None, argument("FILE", "Where to write it. The default is PRESET.yaml.")] = None,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the file if it exists.")] = False,
) -> None:
    """Write a preset as a config to edit."""
    with exit_codes():
        path = loadstone.init(preset, file, overwrite=overwrite)
    print(f"Wrote {path}, and a schema for editors beside it. Edit it, then: loadstone run {path}")


@command(app, "schema > loadstone.schema.json")
def schema() -> None:
    """Print a config's JSON Schema, for editors."""
    print(dumps(loadstone.schema(), indent=1))


@command(app, "list bert")
def list_(
    topic: Annotated[
        str | None,
        argument("KIND", "A plugin's name for its options, or `config` for all other keys.", completion.topics),
    ] = None,
) -> None:
    """Show presets, plugins and their options."""
    from loadstone.cli.listing import show_catalog

    with exit_codes():
        show_catalog(loadstone.catalog(), topic)


@command(app, "data squad")
def data(
    name: Annotated[str, argument("NAME", "The data set. The default is squad.")] = "squad",
    folder: Annotated[Path, flag("DIR", "Where to put it.", "--dir")] = Path(),
    url: Annotated[str | None, flag("URL", "A mirror of the same file.", "--url")] = None,
) -> None:
    """Download a data set and verify its checksum."""
    from loadstone.toolkit.registry import DATASETS

    with exit_codes():
        path = loadstone.data(name, folder, url=url)
    print(f"{path} is verified. Use it with: --set dataset.path={path}")
    print(DATASETS.find(DATASETS.absolute(name)).download.credit)


def _interrupt(received: int, frame: object) -> None:
    if received == signal.SIGHUP:
        discard_output(sys.stdout, sys.stderr)
    # Saving the partial result takes a moment, and an impatient second Ctrl-C would lose it.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    # Imports make many objects and little garbage, and collecting after every 700 of them slows the start.
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As stderr does. A label or a server's message may have characters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # Under nohup it is already ignored, and stays so.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        app(prog_name="loadstone")
    finally:
        # Otherwise the interpreter would walk them all again as it exits.
        gc.freeze()
