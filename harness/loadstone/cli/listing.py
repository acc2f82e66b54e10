"""`loadstone list`."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from loadstone.sdk.errors import InputError, suggest

_FAMILIES = {"models": "model", "datasets": "dataset"}


def show_catalog(catalog: Mapping[str, Any], topic: str | None) -> None:
    console = Console(markup=False, highlight=False)
    if topic is None:
        _section(console, "Presets", catalog["presets"].items())
        for family, section in _FAMILIES.items():
            rows = [
                (name, f"{plugin['summary']} Options: {', '.join(plugin['options']) or 'none'}.")
                for name, plugin in catalog[family].items()
            ]
            _section(console, f"Kinds of {section}", rows)
        _section(console, "Protocols", catalog["protocols"].items())
        console.print("`loadstone list KIND` explains a plugin's options, and `loadstone list config` all other keys.")
        return
    found = {"Config keys": catalog["config"]} if topic == "config" else {}
    for family, section in _FAMILIES.items():
        if plugin := catalog[family].get(topic):
            found[f"{section}: {{kind: {topic}}}"] = plugin["options"]
    if not found:
        known = ["config", *(name for family in _FAMILIES for name in catalog[family])]
        raise InputError(f"there is no plugin '{topic}'. {suggest(topic, known)}")
    for title, options in found.items():
        rows = [
            (key, option["help"] + (f" [{option['default']}]" if option["default"] else ""))
            for key, option in options.items()
        ]
        _section(console, title, rows)


def _section(console: Console, title: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table(box=None, show_header=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(title, table, "", sep="\n")
