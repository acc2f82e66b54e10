"""Writes docs/config.md from the schemas that check a config."""

from pathlib import Path

import loadstone

PAGE = Path(__file__).parent.parent / "docs/config.md"
INTRODUCTION = (
    "# Config reference\n\n`loadstone list config` and `loadstone list KIND` print the same from the same schemas.\n"
)


def render() -> str:
    catalog = loadstone.catalog()
    parts = [INTRODUCTION, _table(catalog["config"])]
    for family, section in (("models", "model"), ("datasets", "dataset")):
        for kind, plugin in catalog[family].items():
            parts += [f"## `{section}: {{kind: {kind}}}`\n\n{plugin['summary']}\n", _table(plugin["options"])]
    return "\n".join(parts)


def _table(options: dict[str, dict[str, str]]) -> str:
    rows = [f"| `{key}` | {option['default']} | {option['help']} |\n" for key, option in options.items()]
    return "".join(["| Key | Default | Meaning |\n|---|---|---|\n", *rows])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
