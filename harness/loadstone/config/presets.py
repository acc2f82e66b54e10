"""Reads the configs that ship with Loadstone."""

from importlib.resources import files

from loadstone.sdk.errors import InputError, suggest


def preset_names() -> list[str]:
    entries = files("loadstone_configs").iterdir()
    return sorted(entry.name.removesuffix(".yaml") for entry in entries if entry.name.endswith(".yaml"))


def preset_text(name: str) -> str:
    if name not in preset_names():
        raise InputError(f"there is no preset '{name}'. {suggest(name, preset_names())}")
    return (files("loadstone_configs") / f"{name}.yaml").read_text("utf-8")


def preset_summary(name: str) -> str:
    """Returns the comment on the preset's first line."""
    return preset_text(name).splitlines()[0].lstrip("# ")
