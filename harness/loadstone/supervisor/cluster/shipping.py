"""Gets a plugin's files to a host: it uses its own copy at the same path, or is sent one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from loadstone.config.choice import Choice
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import byte_size
from loadstone.supervisor.cluster.remote import RemoteAgent
from loadstone.toolkit.cache import fingerprint
from loadstone.toolkit.registry import file_of

MOST_BYTES = 20e9
_CHUNK_BYTES = 32 << 20


class _Files:
    """Names one file, or all that a folder holds, and takes their digests once."""

    def __init__(self, path: Path) -> None:
        self.folder, self.name = (path, "") if path.is_dir() else (path.parent, path.name)

    @cached_property
    def digests(self) -> dict[str, str]:
        paths = [self.folder / self.name] if self.name else sorted(filter(Path.is_file, self.folder.rglob("*")))
        return {str(file.relative_to(self.folder)): fingerprint(file) for file in paths}


class Shipping:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._files: dict[Path, _Files] = {}

    def choice_on(self, agent: RemoteAgent, choice: Choice | None) -> Choice | None:
        """Return the choice with the paths that its files have on the agent's host."""
        if choice is None:
            return None
        options = choice.dump()
        kind = options.pop("kind")
        if file := file_of(kind):
            kind = f"{self._ship(agent, file)}:{kind.rpartition(':')[2]}"
        written: dict[str, object] = {key: self._relocated(agent, value) for key, value in options.items()}
        return replace(choice, kind=kind, written=written)

    def require(self, agent: RemoteAgent, file: Path) -> None:
        """Refuse a host that lacks this file. It is for credentials, which are never left in another host's cache."""
        if agent.call("missing_files", str(file.parent), _Files(file).digests):
            raise InputError(f"the host {agent.host} lacks {file}. Copy it there, to the same path.")

    def _relocated(self, agent: RemoteAgent, value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {key: self._relocated(agent, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._relocated(agent, inner) for inner in value]
        # A checked option's path is absolute.
        if isinstance(value, str) and value.startswith("/") and value != "/" and Path(value).exists():
            return self._ship(agent, Path(value))
        return value

    def _ship(self, agent: RemoteAgent, path: Path) -> str:
        files = self._files.setdefault(path, _Files(path))
        if not agent.call("missing_files", str(files.folder), files.digests):
            return str(path)
        folder = agent.call("shipping_folder", fingerprint(files.digests))
        missing = agent.call("missing_files", folder, files.digests)
        sizes = {name: (files.folder / name).stat().st_size for name in missing}
        if (total := sum(sizes.values())) > MOST_BYTES:
            raise InputError(
                f"the host {agent.host} lacks {path}, and {byte_size(total)} is too much to send. Copy it "
                f"there, to the same path."
            )
        if sizes:
            self._note(f"Sending {path} to {agent.host}.")
        for name, size in sizes.items():
            with (files.folder / name).open("rb") as file:
                for offset in range(0, max(size, 1), _CHUNK_BYTES):
                    last = offset + _CHUNK_BYTES >= size
                    agent.call("write", f"{folder}/{name}", offset, file.read(_CHUNK_BYTES), last=last)
        return str(Path(folder, files.name))
