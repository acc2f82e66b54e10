"""A function for each command."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loadstone.config.loading import Flags, Source, load_run_config, load_serve_config
from loadstone.config.presets import preset_text
from loadstone.errors import InputError
from loadstone.inventory import build_catalog
from loadstone.plugins.download import Download
from loadstone.plugins.registry import DATASETS
from loadstone.procedures.run import run_scenarios
from loadstone.results.result import Summary
from loadstone.supervisor.progress import Progress


def run(
    config: Source | None = None,
    *,
    scenarios: Sequence[str] = (),
    mode: str | None = None,
    qps: float | str | None = None,
    duration: str | None = None,
    user_conf: str | Path | None = None,
    nodes: Sequence[str] = (),
    protocol: str | None = None,
    model: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Run MLPerf scenarios from a file, a preset's name or a dict. `overrides` is `--set`.

    A failed verdict is returned, not raised. InputError, RunError and KeyboardInterrupt are
    raised once any partial result has been saved.
    """
    chosen = [scenarios] if isinstance(scenarios, str) else scenarios
    flags = Flags(overrides or {}, chosen, mode, qps, duration, user_conf, out, nodes, protocol, model)
    return run_scenarios(load_run_config(config, flags), Progress(), overwrite=overwrite)


def serve(
    config: Source,
    *,
    host: str | None = None,
    port: int | None = None,
    name: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> None:
    """Serve the config's model as a node until SIGTERM or Ctrl-C. Progress goes to the `loadstone` logger."""
    # Imported here so that other commands do not pay for Flask.
    from loadstone.node.server import serve_node

    settings = load_serve_config(config, overrides or {}, host=host, port=port, name=name)
    serve_node(settings, lambda url: logging.getLogger("loadstone").info("Ready at %s", url))


def init(preset: str, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
    """Write a preset to `path`, or to `PRESET.yaml`, as a config to edit."""
    text, file = preset_text(preset), Path(path or f"{preset}.yaml")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w" if overwrite else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InputError(f"{file} already exists. Name another file, or add --overwrite.") from None
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Name another file.") from error
    return file


def catalog() -> dict[str, Any]:
    """What `loadstone list` shows: `presets`, `models`, `datasets`, `protocols` and the `config` keys."""
    return build_catalog()


def data(name: str = "squad", folder: str | os.PathLike[str] = ".", *, url: str | None = None) -> Path:
    """Download a data set into `folder` and verify it, or verify the copy that is there."""
    download: Download | None = DATASETS.find(DATASETS.absolute(name)).download
    if download is None:
        offered = [other for other in DATASETS.names() if DATASETS.find(other).download]
        raise InputError(f"the data set '{name}' has nothing to download. Choose from: {', '.join(offered)}.")
    return download.fetch(Path(folder), url)
