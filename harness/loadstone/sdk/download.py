"""Downloads a published data file and verifies it."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loadstone.sdk.errors import InputError, RunError

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Download:
    filename: str
    url: str
    sha256: str
    size: int
    credit: str

    def fetch(self, folder: Path, url: str | None = None) -> Path:
        """Returns the verified file in `folder`. One that is already there is checked and never replaced."""
        path = folder / self.filename
        if not path.exists():
            self._save(url or self.url, folder)
        elif not path.is_file() or not self._matches(path):
            raise InputError(f"{path} exists but is not the published file. Move it away, or choose another --dir.")
        return path

    def _save(self, url: str, folder: Path) -> None:
        """Saves the verified file, or else leaves nothing behind."""
        path = folder / self.filename
        draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
        new_folders = [parent for parent in (folder, *folder.parents) if not parent.exists()]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._stream(url, draft)
            if not self._matches(draft):
                raise RunError(
                    f"the download is not the published {self.filename}: its SHA-256 should be {self.sha256}. "
                    "Nothing was saved. Try again, or name a mirror with --url."
                )
            draft.rename(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}. Choose another --dir.") from error
        finally:
            # After a success the draft is gone and the folders are not empty, so nothing is removed.
            with suppress(OSError):
                draft.unlink(missing_ok=True)
                for new_folder in new_folders:
                    new_folder.rmdir()

    def _stream(self, url: str, draft: Path) -> None:
        import requests

        try:
            with draft.open("wb") as file, requests.get(url, stream=True, timeout=30) as reply:
                reply.raise_for_status()
                for chunk in reply.iter_content(_CHUNK_BYTES):
                    file.write(chunk)
                    if file.tell() > self.size:
                        break
        except requests.RequestException as error:
            # The library's own text repeats the URL, which may hold a mirror's credentials.
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise RunError(
                f"could not download {self.filename} ({cause}). Check the network, or name a mirror with --url."
            ) from error

    def _matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
