"""Prints the catalog for `loadstone list`."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table as Grid

from loadstone.api.inventory import Catalog, OptionEntry, PluginEntry, own_options
from loadstone.cli.layout import show_grid
from loadstone.sdk.errors import InputError, suggest


def show_catalog(catalog: Catalog, topic: str | None) -> None:
    console = Console(markup=False, highlight=False)
    if topic is None:
        _show_overview(console, catalog)
    else:
        _show_options(console, catalog, topic)


def _show_overview(console: Console, catalog: Catalog) -> None:
    _show_section(console, "Presets", catalog["presets"].items())
    for section, plugins in _plugins_by_section(catalog).items():
        rows = [
            (name, f"{plugin['summary']} Options: {', '.join(plugin['options']) or 'none'}.")
            for name, plugin in plugins.items()
        ]
        _show_section(console, f"Kinds of {section}", rows)
    _show_section(console, "Protocols", catalog["protocols"].items())
    console.print("`loadstone list KIND` explains a plugin's options, and `loadstone list config` all other keys.")


def _show_options(console: Console, catalog: Catalog, topic: str) -> None:
    sections = _plugins_by_section(catalog)
    found = {"Config keys": catalog["config"]} if topic == "config" else {}
    for section, plugins in sections.items():
        if topic in plugins:
            found[f"{section}: {{kind: {topic}}}"] = plugins[topic]["options"]
    if ":" in topic:
        found[topic] = own_options(topic)
    if not found:
        known = ["config", *(name for plugins in sections.values() for name in plugins)]
        raise InputError(f"there is no plugin '{topic}'. {suggest(topic, known)}")
    for title, options in found.items():
        _show_section(console, title, [(key, _explained(option)) for key, option in options.items()])


def _plugins_by_section(catalog: Catalog) -> dict[str, dict[str, PluginEntry]]:
    return {"model": catalog["models"], "dataset": catalog["datasets"]}


def _explained(option: OptionEntry) -> str:
    return f"{option['help']} [{option['default']}]" if option["default"] else option["help"]


def _show_section(console: Console, title: str, rows: Iterable[tuple[str, str]]) -> None:
    grid = Grid(box=None, show_header=False)
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console.print(title)
    show_grid(console, grid, console.width)
    console.print()
