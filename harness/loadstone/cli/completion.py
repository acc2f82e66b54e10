"""Gives the shell the words that may come next. Where there are none, it offers file names."""

import loadstone


def presets() -> list[str]:
    from loadstone.config.presets import preset_names

    return preset_names()


def presets_or_files(incomplete: str) -> list[str]:
    """Leave an empty word to the shell, since a config is more often a file."""
    return presets() if incomplete else []


def protocols() -> list[str]:
    from loadstone.toolkit.registry import PROTOCOLS

    return PROTOCOLS.names()


def topics() -> list[str]:
    from loadstone.toolkit.registry import DATASETS, MODELS

    return sorted({"config", *MODELS.names(), *DATASETS.names()})


def keys() -> list[str]:
    catalog = loadstone.catalog()
    own = {
        f"{section}.{option}"
        for section, plugins in (("model", catalog["models"]), ("dataset", catalog["datasets"]))
        for plugin in plugins.values()
        for option in ("kind", *plugin["options"])
    }
    return sorted(own | set(catalog["config"]))
