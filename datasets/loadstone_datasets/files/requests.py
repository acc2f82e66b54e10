"""Reads ready-made request bodies as the `requests` data set."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loadstone import (
    READY_MADE,
    READY_MADE_FILE,
    Arrays,
    Count,
    Dataset,
    Description,
    InputError,
    InputFiles,
    Options,
    fingerprint,
    read_lines,
)
from loadstone_datasets.spread import spread

_SEPARATORS = ",;"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


class _Request(NamedTuple):
    place: str
    body: bytes
    # Only for a file that is not JSON.
    file_name: str | None = None


class RequestsOptions(Options):
    path: InputFiles
    """A file or a glob. A JSON file holds a request, a list of them or one a line; any other file is one body."""
    limit: Count | None = None
    """Use this many requests, spread evenly over the files."""


class Requests(Dataset):
    """Ready-made requests for a server: JSON bodies, whole files, or proto JSON for gRPC."""

    Options = RequestsOptions
    options: RequestsOptions

    def open(self, model: Description) -> None:
        found = [entry for file in self.options.path for entry in _read(file)]
        logging.getLogger("loadstone").info("Read %d requests from %d files.", len(found), len(self.options.path))
        self._requests = spread(found, self.options.limit, "requests", self.warn)

    def __len__(self) -> int:
        return len(self._requests)

    def sample(self, index: int) -> Arrays:
        request = self._requests[index]
        sample = {READY_MADE: np.array([request.body], object)}
        if request.file_name:
            sample[READY_MADE_FILE] = np.array([os.fsencode(request.file_name)], object)
        return sample

    def locate(self, index: int) -> str:
        return self._requests[index].place

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.limit)


def _read(file: Path) -> Iterator[_Request]:
    suffixes = {suffix.lower() for suffix in file.suffixes}
    if not suffixes & _JSON_SUFFIXES:
        body = file.read_bytes()
        yield _Request(str(file), body, None if _is_json_document(body) else file.name)
        return
    lines = list(read_lines(file))
    # A spreadsheet saves an empty row as separators alone. Between requests of a list, such a comma is JSON's.
    while lines and not lines[-1][1].strip(_SEPARATORS):
        lines.pop()
    try:
        document = json.loads("\n".join(text for _, text in lines))
    except (ValueError, RecursionError) as document_error:
        yield from _one_on_each_line(file, lines, document_error)
        return
    # In JSON Lines, a list on one line is one request.
    is_list_of_requests = isinstance(document, list) and (len(lines) > 1 or ".json" in suffixes)
    for number, request in enumerate(document if is_list_of_requests else [document], 1):
        yield _Request(f"{file}, request {number}", json.dumps(request, separators=(",", ":")).encode())


def _is_json_document(body: bytes) -> bool:
    try:
        return isinstance(json.loads(body), dict | list)
    except (ValueError, RecursionError):
        return False


def _one_on_each_line(file: Path, lines: list[tuple[int, str]], document_error: Exception) -> Iterator[_Request]:
    filled = [(number, text) for number, text in lines if text.strip(_SEPARATORS)]
    for position, (number, text) in enumerate(filled):
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            if position > 0:
                raise _not_json(file, number, error) from error
            # If even the first line is no request, the file was meant as one document.
            number, _ = lines[getattr(document_error, "lineno", 1) - 1]
            raise _not_json(file, number, document_error) from error
        yield _Request(f"{file}:{number}", text.encode())


def _not_json(file: Path, line: int, error: Exception) -> InputError:
    reason = error.msg if isinstance(error, json.JSONDecodeError) else "it is too deep"
    return InputError(f"{file}:{line}: not valid JSON ({reason}). Correct it.")
