"""Writes a document of numbers, text and files as JSON, as a multipart form, as a query or as bare bytes."""

import base64
import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import filetype
import numpy as np
from urllib3.fields import RequestField
from urllib3.filepost import choose_boundary, encode_multipart_formdata

from loadstone.protocols.json_values import to_json
from loadstone.sdk.errors import InputError

JSON_TYPE = "application/json"
_TEXT_TYPE = "text/plain; charset=utf-8"
_UNKNOWN_TYPE = "application/octet-stream"
# Random, so that no data holds it, and chosen once, so that equal samples make equal requests.
_BOUNDARY = choose_boundary()


class Body(NamedTuple):
    content_type: str
    content: bytes


@dataclass(frozen=True)
class File:
    content: bytes
    # Data sets of arrays do not give it.
    name: str | None = None

    def content_type(self) -> str:
        by_name = mimetypes.guess_type(self.name, strict=False)[0] if self.name else None
        return by_name or filetype.guess_mime(self.content) or _UNKNOWN_TYPE

    def upload_name(self, field: str) -> str:
        """Gives a name with the right suffix, since servers choose a decoder by it."""
        return self.name or f"{field}.{filetype.guess_extension(self.content) or 'bin'}"


def json_body(document: Any) -> Body:
    numbers: list[Any] = []
    return Body(JSON_TYPE, to_json(_without_files(document, numbers), numbers))


def multipart_body(document: Any) -> Body:
    parts = []
    for name, value in _fields(document):
        if isinstance(value, File):
            part = RequestField(name, value.content, value.upload_name(name))
            part.make_multipart(content_type=value.content_type())
        else:
            part = RequestField(name, as_text(value))
            part.make_multipart()
        parts.append(part)
    content, content_type = encode_multipart_formdata(parts, _BOUNDARY)
    return Body(content_type, content)


def raw_body(value: Any) -> Body:
    if isinstance(value, str):
        return Body(_TEXT_TYPE, value.encode())
    if isinstance(value, File):
        return Body(value.content_type(), value.content)
    if isinstance(value, np.ndarray | np.generic):
        return Body(_UNKNOWN_TYPE, value.tobytes())
    raise InputError("a raw body holds one file, text or array, and this has several. Change nodes.body_format")


def query_text(document: Any) -> str:
    return urlencode([(name, as_text(value)) for name, value in _fields(document)], quote_via=quote)


def decoded_text(content: bytes) -> str | None:
    """Gives the text that these bytes hold, or None if they are binary. Data sets give both as bytes."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def as_text(value: Any) -> str:
    """Gives text as it is, a file as it goes into JSON, and anything else as its JSON."""
    if isinstance(value, File):
        text = decoded_text(value.content)
        return base64.b64encode(value.content).decode() if text is None else text
    return value if isinstance(value, str) else json_body(value).content.decode()


def as_file(value: Any) -> File:
    if isinstance(value, File):
        return value
    return File(value.encode() if isinstance(value, str) else value.tobytes())


def _without_files(value: Any, numbers: list[Any]) -> Any:
    """Gives the value with each file as text, and adds its arrays to `numbers`."""
    if isinstance(value, dict):
        return {key: _without_files(inner, numbers) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_files(inner, numbers) for inner in value]
    if isinstance(value, np.ndarray | np.generic):
        numbers.append(value)
    return as_text(value) if isinstance(value, File) else value


def _fields(document: Any) -> Iterator[tuple[str, Any]]:
    """Gives the fields of a form or query. A flat list repeats its name, as web frameworks read it."""
    if not isinstance(document, dict):
        raise InputError("a form or a query needs named fields, and this is not an object. Set nodes.body to one")
    for name, value in document.items():
        is_vector = isinstance(value, np.ndarray) and value.ndim == 1
        if is_vector and value.dtype == np.uint8:
            # This is how data sets give an encoded file.
            yield name, File(value.tobytes())
        elif is_vector or (isinstance(value, list) and all(map(_is_single, value))):
            yield from ((name, entry) for entry in value)
        elif value is not None:
            yield name, value


def _is_single(value: Any) -> bool:
    return not isinstance(value, list | dict | np.ndarray)
