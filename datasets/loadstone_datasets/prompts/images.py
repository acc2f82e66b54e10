"""Puts the images that a file of prompts names into its messages, as data URLs."""

import base64
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import filetype

from loadstone_datasets.prompts.messages import Message
from loadstone_datasets.prompts.rows import Row


class Images:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Many prompts may name one file.
        self._urls: dict[str, str] = {}

    def embed(self, row: Row, message: Message) -> Message:
        if not isinstance(message["content"], list):
            return message
        return message | {"content": [self._part(row, part) for part in message["content"]]}

    def _part(self, row: Row, part: dict[str, Any]) -> dict[str, Any]:
        if part["type"] != "image_url":
            return part
        image = part.get("image_url")
        if not isinstance(image, dict):
            image = {"url": image}
        return part | {"image_url": image | {"url": self._url(row, image.get("url"))}}

    def _url(self, row: Row, source: Any) -> str:
        if isinstance(source, dict):
            # Hugging Face stores a file as its `bytes`, its `path`, or both.
            source = source.get("bytes") or source.get("path")
        if isinstance(source, bytes):
            return _data_url(row, "the cell", source)
        if not isinstance(source, str):
            raise row.error(f"an image is given as {source!r:.60}. Write a file's name or a URL.")
        if source.lower().startswith(("http://", "https://", "data:")):
            return source
        if source not in self._urls:
            name = unquote(source.removeprefix("file://")) if source.startswith("file://") else source
            self._urls[source] = self._read(row, self._folder / name.replace("\\", "/"))
        return self._urls[source]

    def _read(self, row: Row, path: Path) -> str:
        try:
            if path.is_file():
                return _data_url(row, str(path), path.read_bytes())
        except OSError as error:
            raise row.error(f"cannot read the image {path!s:.300}: {error.strerror}. Check its name.") from error
        raise row.error(f"the image {path!s:.300} is not there. Correct its name, which starts from {self._folder}.")


def _data_url(row: Row, name: str, content: bytes) -> str:
    # This also keeps a downloaded file of prompts from sending the server any other file that it names.
    kind = filetype.image_match(content)
    if kind is None:
        raise row.error(f"{name} is not an image. Name a JPEG, PNG, WebP or GIF file.")
    return f"data:{kind.mime};base64,{base64.b64encode(content).decode()}"
