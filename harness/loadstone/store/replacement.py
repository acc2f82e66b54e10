"""Replaces a result with another, so that summary.json names a whole one at every moment.

The new result is made in a partial folder inside the old one. One rename then points summary.json at it there. Its
files are linked into place, and its own summary.json comes last. Whoever finds the pointer reads the partial folder,
or repeats the steps. The user's files are never moved, unless one is in the way.
"""

import filecmp
import itertools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from loadstone.store.layout import (
    CONFIG,
    SUMMARY,
    SYSTEM,
    own_files,
    remove_if_empty,
    remove_result,
    written_summary,
)
from loadstone.toolkit.files import files_under, link_whole, write_json

_PARTIAL = ".partial-"
# The keys that summary.json has only while it is a pointer.
_MOVING_FROM, _REPLACED_COMMAND = "moving_from", "replaced_command"
# Earlier versions moved the old result here first, and left it here if they were killed.
_SET_ASIDE = ".replaced"

Note = Callable[[str], None]


def partial_folder(out: Path, label: str | None = None) -> Path:
    """Name the folder in which a result for `out` is made. Without a label, it is one that is not yet used."""
    if label is None:
        label = next(str(number) for number in itertools.count(1) if not os.path.lexists(out / f"{_PARTIAL}{number}"))
    # Under the same name, which a report takes for its title.
    return out / f"{_PARTIAL}{label}" / out.resolve().name


def whole_copy(folder: Path) -> Path:
    """Find the folder that holds this one's result. That is itself, unless a command was killed while replacing it."""
    if source := _moving_from(folder):
        return source
    return folder / _SET_ASIDE if _is_set_aside(folder) else folder


def replace_result(out: Path, source: Path, note: Note) -> None:
    """Replace the result in `out` with the whole one in the partial folder `source`."""
    summary = written_summary(source)
    for file in own_files(source, summary["command"]):
        with (source / file).open("rb") as stream:
            os.fsync(stream.fileno())
    place = source.relative_to(out).as_posix()
    pointer = {_MOVING_FROM: place, _REPLACED_COMMAND: written_summary(out).get("command")}
    write_json(out / SUMMARY, summary | pointer | {"results": [f"{place}/{name}" for name in summary["results"]]})
    _move_in(out, source, note)


def recover(out: Path, note: Note) -> None:
    """Finish what a killed command left half done. The caller holds the claim."""
    if source := _moving_from(out):
        _move_in(out, source, note)
    elif _is_set_aside(out):
        _put_back(out, note)


def discard(partial: Path) -> None:
    remove_result(partial, written_summary(partial).get("command"))
    remove_if_empty(partial, partial.parent)


def _is_set_aside(out: Path) -> bool:
    # Only a summary that was finished has this key.
    return bool(written_summary(out / _SET_ASIDE)) and "conclusion" not in written_summary(out)


def _moving_from(out: Path) -> Path | None:
    place = Path(str(written_summary(out).get(_MOVING_FROM)))
    # The folder may have come from anywhere, and the source is deleted in the end.
    if len(place.parts) != 2 or not place.parts[0].startswith(_PARTIAL):
        return None
    inside = (out / place).resolve().parent.parent == out.resolve()
    return out / place if inside and written_summary(out / place) else None


def _move_in(out: Path, source: Path, note: Note) -> None:
    replaced = written_summary(out).get(_REPLACED_COMMAND)
    old, new = set(own_files(out, replaced)), files_under(source)
    # The context goes first, so that it matches the pointer.
    order = {CONFIG: -1, SYSTEM: -1, SUMMARY: 1}
    *files, summary = sorted(new, key=lambda file: order.get(file.as_posix(), 0))
    for file in files:
        if file not in old:
            _make_way(out, file, source / file, note)
        link_whole(source / file, out / file)
    remove_result(out, replaced, keep=set(new))
    link_whole(source / summary, out / summary)
    shutil.rmtree(source, ignore_errors=True)
    _discard_partial_folders(out)


def _discard_partial_folders(out: Path) -> None:
    for holder in out.glob(f"{_PARTIAL}*"):
        if holder.is_dir() and not holder.is_symlink():
            for partial in holder.iterdir():
                if not partial.is_symlink():
                    discard(partial)
            remove_if_empty(holder)


def _make_way(out: Path, file: Path, content: Path, note: Note) -> None:
    """Rename whatever of the user's has the place that `file` needs."""
    for parent in reversed(file.parents[:-1]):
        if (out / parent).is_symlink() or (out / parent).is_file():
            _rename_as_kept(out / parent, note)
    place = out / file
    if os.path.lexists(place) and (place.is_symlink() or not filecmp.cmp(place, content, shallow=False)):
        _rename_as_kept(place, note)


def _rename_as_kept(path: Path, note: Note) -> None:
    names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    note(f"{path} was in the result's way, and is kept as {kept.name}.")


def _put_back(out: Path, note: Note) -> None:
    aside = out / _SET_ASIDE
    if unfinished := written_summary(out):
        remove_result(out, unfinished["command"])
    # Until summary.json is back, the next command would repeat these steps.
    for file in sorted(files_under(aside), key=lambda file: file == Path(SUMMARY)):
        _make_way(out, file, aside / file, note)
        link_whole(aside / file, out / file)
    (aside / SUMMARY).unlink()
    shutil.rmtree(aside)
    note(f"The result that a killed command left in {aside} is back in {out}.")
