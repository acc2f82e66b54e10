"""Starts the program, handles its signals, and defines the commands that measure nothing."""

import gc
import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import loadstone
from loadstone.cli.conventions import Figures, Json, Out, Overwrite, Settings, exit_codes, flag, overrides, run_and_exit
from loadstone.cli.measuring import commands
from loadstone.cli.streams import discard_output, show_log
from loadstone.toolkit.interrupts import STOP_SIGNALS

app = typer.Typer(
    add_completion=False,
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
    with exit_codes():
        loadstone.serve(config, host=host, port=port, name=name, overrides=overrides(settings))


@app.command()
def check(
    tree: Annotated[Path, typer.Argument(help="The folder that holds `open` or `closed`.")],
    round_: Annotated[str | None, flag("NAME", "v6.1 or v6.0. The default is told from the seeds.", "--round")] = None,
    checker: Annotated[Path | None, flag("PATH", "Also run MLCommons' checker, from this checkout or script.")] = None,
    json: Json = False,
) -> None:
    """Check a submission tree, more strictly than MLCommons does."""
    run_and_exit(lambda: loadstone.check(tree, round=round_, checker=checker), json=json)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder, or one with LoadGen's logs.")],
    csv: Annotated[bool, typer.Option("--csv", help="Also write each result's records as queries.csv.")] = False,
) -> None:
    """Rebuild a result folder's report.html."""
    with exit_codes():
        page = loadstone.report(folder, csv=csv)
    exported = csv and any(folder.rglob("queries.csv"))
    print(f"Wrote {page}, and a queries.csv beside each result" if exported else f"Wrote {page}")
    if csv and not exported:
        print("warning: these results hold no records, so no CSV was written.", file=sys.stderr)


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR DIR...", help="Result folders, the baseline first.")],
    max_regression: Annotated[str | None, flag("PERCENT", "Exit with 1 unless nothing is worse by more.")] = None,
    figures: Figures = None,
    markdown: Annotated[Path | None, flag("FILE", "Also write the verdict for a pull request.")] = None,
    junit: Annotated[Path | None, flag("FILE", "Also write a JUnit test case for each figure.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Show what differs between saved runs, and which differences are real."""
    files = {"markdown": markdown, "junit": junit, "out": out}
    run_and_exit(
        lambda: loadstone.compare(
            *folders, max_regression=max_regression, figures=figures, overwrite=overwrite, **files
        ),
        json=json,
    )


@app.command()
def trend(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of result folders.")],
    figures: Figures = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Plot saved results over time, and mark the steps."""
    run_and_exit(lambda: loadstone.trend(folder, figures=figures, out=out, overwrite=overwrite), json=json)


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="A preset's name; `loadstone list` shows them.")],
    file: Annotated[Path | None, typer.Argument(help="Where to write it. The default is PRESET.yaml.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a preset as a config to edit."""
    with exit_codes():
        path = loadstone.init(preset, file, overwrite=overwrite)
    print(f"Wrote {path}. Edit it, then: loadstone run {path}")


@app.command("list")
def list_(
    topic: Annotated[
        str | None, typer.Argument(help="A plugin's name for its options, or `config` for all other keys.")
    ] = None,
) -> None:
    """Show presets, plugins and their options."""
    from loadstone.cli.listing import show_catalog

    with exit_codes():
        show_catalog(loadstone.catalog(), topic)


@app.command()
def data(
    name: Annotated[str, typer.Argument(help="The data set.")] = "squad",
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to put it.")] = Path(),
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A mirror of the same file.")] = None,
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
