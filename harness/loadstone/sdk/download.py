"""A published data file and its verified download."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loadstone.sdk.errors import InputError, RunError


@dataclass(frozen=True)
class Download:
    filename: str
    url: str
    sha256: str
    size: int
    credit: str

    def fetch(self, folder: Path, url: str | None = None) -> Path:
        """The verified file in `folder`. One that is already there is checked and never replaced."""
        path = folder / self.filename
        if not path.exists():
            content = self._get(url or self.url)
            draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
                draft.rename(path)
            except OSError as error:
                with suppress(OSError):
                    draft.unlink()
                raise InputError(f"cannot write {path}: {error.strerror}. Choose another --dir.") from error
        elif not path.is_file() or not self._matches(path.read_bytes()):
            raise InputError(f"{path} exists but is not the published file. Move it away, or choose another --dir.")
        return path

    def _matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256

    def _get(self, url: str) -> bytes:
        import requests

        content = bytearray()
        try:
            with requests.get(url, stream=True, timeout=30) as reply:
                reply.raise_for_status()
                for chunk in reply.iter_content(1 << 20):
                    content += chunk
                    if len(content) > self.size:
                        break
        except requests.RequestException as error:
            # The library's own text repeats the URL, which may hold a mirror's credentials.
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise RunError(
                f"could not download {self.filename} ({cause}). Check the network, or name a mirror with --url."
            ) from error
        if not self._matches(bytes(content)):
            raise RunError(
                f"the download is not the published {self.filename}: its SHA-256 should be {self.sha256}. "
                "Nothing was saved. Try again, or name a mirror with --url."
            )
        return bytes(content)
