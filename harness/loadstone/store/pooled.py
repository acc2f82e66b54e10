"""Makes one result folder of several that lie within it, as a matrix's cell is made of its steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from loadstone.store.destination import cannot_write
from loadstone.store.layout import CONFIG, SUMMARY, SYSTEM
from loadstone.store.saved import Saved
from loadstone.toolkit.files import link_whole, write_json
from loadstone.trial.result import FORMAT_VERSION, Origin


def write_pooled(folder: Path, parts: Sequence[Saved], main: Saved, command: str, answer: Mapping[str, object]) -> None:
    """List all the parts' results in a summary. The config, the machine and the origin are those of `main`."""
    summary = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "valid": all(part.summary.valid for part in parts),
        "results": [(each / "result.json").relative_to(folder).as_posix() for part in parts for each in part.folders],
        "conclusion": None,
        **main.summary.model_dump(include=set(Origin.model_fields)),
    }
    try:
        for name in (CONFIG, SYSTEM):
            link_whole(main.summary.folder / name, folder / name)
        write_json(folder / SUMMARY, summary | dict(answer))
    except OSError as error:
        raise cannot_write(folder, error) from error
