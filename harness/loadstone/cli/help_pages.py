"""Lays out `--help`: the commands in the order of use, the flags in groups, and an example for each command."""

from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

_COMMANDS = {
    "Measure": ("run", "search", "sweep", "profile"),
    "Decide": ("matrix", "tune", "scale", "compare", "trend", "report"),
    "Set up": ("init", "list", "data", "schema", "serve"),
    "Submit to MLPerf": ("audit", "submit", "check"),
}
# The groups of flags, in the order that they are shown.
OWN, BOUNDS, TOKENS, SERVER, RESULTS = _GROUPS = ("Options", "Bounds", "Language models", "A server", "Results")

_Function = TypeVar("_Function", bound=Callable[..., None])


# Typer keeps the classes of a context and a formatter private. Hence `Any`.
class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in _COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names])


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        names = [str(each.metavar) if each.required else f"[{each.metavar}]" for each in self._arguments()]
        return [*names, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", *_GROUPS)}
        groups["Arguments"] = [(each.metavar, each.help) for each in self._arguments()]
        for option in self.get_params(ctx):
            if option.param_type_name == "option" and (row := option.get_help_record(ctx)):
                groups[getattr(option, "rich_help_panel", None) or OWN].append(row)
        for heading, rows in groups.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=26)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        # Never wrapped, so that it can be pasted.
        formatter.write(f"\nExample:\n  {self.epilog}\n")

    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]


def command(app: typer.Typer, example: str) -> Callable[[_Function], _Function]:
    """Add a command to the app, under the name that its example starts with."""
    return app.command(example.split()[0], cls=_Command, epilog=f"loadstone {example}")
