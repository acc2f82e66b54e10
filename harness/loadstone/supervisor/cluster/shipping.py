"""Gets a plugin's files to a host: it uses its own copy at the same path, or is sent one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from loadstone.config.choice import Choice
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size
from loadstone.supervisor.cluster.remote import Remote
from loadstone.toolkit.cache import fingerprint

MOST_BYTES = 20e9
_CHUNK = 32 << 20


class _Parcel:
    """A file, or all that a folder holds."""

    def __init__(self, path: Path) -> None:
        self.folder, self.name = (path, "") if path.is_dir() else (path.parent, path.name)

    @cached_property
    def digests(self) -> dict[str, str]:
        files = [self.folder / self.name] if self.name else sorted(filter(Path.is_file, self.folder.rglob("*")))
        return {str(file.relative_to(self.folder)): fingerprint(file) for file in files}


class Shipping:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._parcels: dict[Path, _Parcel] = {}

    def choice_on(self, remote: Remote, choice: Choice | None) -> Choice | None:
        if choice is None:
            return None
        options = choice.dump()
        file, colon, name = options.pop("kind").rpartition(":")
        kind = f"{self._ship(remote, Path(file))}:{name}" if colon else name
        return replace(choice, kind=kind, written=self._relocated(remote, options))

    def require(self, remote: Remote, file: Path) -> None:
        """For credentials, which are never left in another host's cache."""
        if remote.call("lacking", str(file.parent), _Parcel(file).digests):
            raise InputError(f"the host {remote.host} lacks {file}. Copy it there, to the same path.")

    def _relocated(self, remote: Remote, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._relocated(remote, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._relocated(remote, inner) for inner in value]
        # A checked option's path is absolute.
        is_path = isinstance(value, str) and value.startswith("/") and value != "/" and Path(value).exists()
        return self._ship(remote, Path(value)) if is_path else value

    def _ship(self, remote: Remote, path: Path) -> str:
        parcel = self._parcels.setdefault(path, _Parcel(path))
        if not remote.call("lacking", str(parcel.folder), parcel.digests):
            return str(path)
        store = remote.call("store", fingerprint(parcel.digests))
        sizes = {name: (parcel.folder / name).stat().st_size for name in remote.call("lacking", store, parcel.digests)}
        if (total := sum(sizes.values())) > MOST_BYTES:
            raise InputError(
                f"the host {remote.host} lacks {path}, and {byte_size(total)} is too much to send. Copy it "
                f"there, to the same path."
            )
        if sizes:
            self._note(f"Sending {path} to {remote.host}.")
        for name, size in sizes.items():
            with (parcel.folder / name).open("rb") as file:
                for offset in range(0, max(size, 1), _CHUNK):
                    remote.call("write", f"{store}/{name}", offset, file.read(_CHUNK), last=offset + _CHUNK >= size)
        return str(Path(store, parcel.name))
