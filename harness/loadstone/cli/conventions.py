"""Gives the commands their common flags and their exit codes."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import loadstone
from loadstone.cli import completion
from loadstone.cli.help_pages import OWN, RESULTS, SERVER
from loadstone.rules.scenarios import LOADGEN_SCENARIOS
from loadstone.sdk.errors import InputError, RunError
from loadstone.supervisor.progress import WATCHER

if TYPE_CHECKING:
    from loadstone.trial.result import Summary

VERDICT_FAILED, BAD_INPUT, STOPPED, INTERRUPTED = 1, 2, 3, 130


def flag(metavar: str, text: str, *names: str, group: str = OWN, words: Callable[..., Any] | None = None) -> Any:
    """Declare a flag whose value is left as text, for the config's schema to check. The shell offers `words`."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=group, autocompletion=words)


def one_of(choices: Sequence[str], text: str, name: str) -> Any:
    listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return flag("NAME", text.format(listed), name, words=lambda: choices)


def switch(name: str, text: str, group: str = OWN) -> Any:
    return typer.Option(name, help=text, rich_help_panel=group)


def argument(metavar: str, text: str, words: Callable[..., Any] | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=text, autocompletion=words)


SCENARIO_NAMES = [scenario.name for scenario in LOADGEN_SCENARIOS]
Settings = Annotated[
    list[str] | None, flag("KEY=VALUE", "Set any config key. Repeatable.", "--set", words=completion.keys)
]
Out = Annotated[Path | None, flag("DIR", "The result folder.", group=RESULTS)]
Overwrite = Annotated[bool, switch("--overwrite", "Replace earlier results in --out.", RESULTS)]
Json = Annotated[bool, switch("--json", "Print each result as a line of JSON.", RESULTS)]
Scenarios = Annotated[list[str] | None, one_of(SCENARIO_NAMES, "{}. Repeatable.", "--scenario")]
Figures = Annotated[
    list[str] | None, flag("NAME", "Only this: score, a metric, or a path such as ttft_ms.p99. Repeatable.", "--figure")
]


def _common_flags(
    config: Annotated[
        str | None,
        argument(
            "CONFIG",
            "A YAML file, a preset, a model file or a hub model's name. With --node it may be left out.",
            completion.presets_or_files,
        ),
    ] = None,
    nodes: Annotated[
        list[str] | None, flag("URL", "Send samples to this server. Repeatable.", "--node", group=SERVER)
    ] = None,
    protocol: Annotated[
        str | None, flag("NAME", "Its protocol; `loadstone list` shows them.", group=SERVER, words=completion.protocols)
    ] = None,
    model: Annotated[str | None, flag("NAME", "The model's name on the server.", group=SERVER)] = None,
    settings: Settings = None,
    label: Annotated[
        str | None, flag("TEXT", "Names the results in reports, comparisons and trends.", "--label", group=RESULTS)
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Declare the flags of every command that measures. Only the signature is used."""


def measuring(flags: Callable[..., None]) -> Callable[..., None]:
    """Make a command from a signature that declares its own flags. It calls the API's function of the same name."""

    def command(settings: list[str] | None, json: bool, **given: Any) -> None:
        chosen = {name: value for name, value in given.items() if value is not None and value is not False}
        with exit_codes():
            # The error for a missing file would quote the URL, with any password or query.
            if re.search(r"://|[?].*=", chosen.get("config", "")) and not Path(chosen["config"]).exists():
                raise InputError("the argument is a URL, where a config or a preset belongs. Put --node before it.")
        run_and_exit(lambda: getattr(loadstone, flags.__name__)(overrides=overrides(settings), **chosen), json=json)

    # Typer reads a command's flags from its signature.
    config, *common = inspect.signature(_common_flags).parameters.values()
    parameters = [config, *inspect.signature(flags).parameters.values(), *common]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__name__, command.__doc__ = flags.__name__, flags.__doc__
    return command


def run_and_exit(call: Callable[[], "Summary"], *, json: bool) -> NoReturn:
    """Run a command with its progress shown, and exit with the code for its verdict."""
    from loadstone.cli.display import Display

    previous = WATCHER.set(Display(json=json))
    try:
        with exit_codes():
            summary = call()
    finally:
        WATCHER.reset(previous)
    raise typer.Exit(0 if summary.valid else VERDICT_FAILED)


def overrides(settings: list[str] | None) -> dict[str, object]:
    from loadstone.config.document import shown_key
    from loadstone.config.yaml_reader import read_value

    values: dict[str, object] = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        key = key.strip()
        if not equals or not value.strip() or not all(key.split(".")) or shown_key(key) != key:
            # What follows the key's own characters is a value, which may be a secret.
            start = re.split(r"[^\w.-]", key)[0]
            raise InputError(
                f"--set {start}: write KEY=VALUE, such as --set engine.max_batch=8, or KEY=null to remove a key."
            )
        values[key] = read_value(value, f"--set {key}")
    return values


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else STOPPED) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
