"""The `requests` plugin."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loadstone import (
    READY_MADE,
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

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


class RequestsOptions(Options):
    path: InputFiles
    """A file or a glob. A JSON file holds a request, a list of them or one a line; any other file is one body."""
    limit: Count | None = None
    """Use this many requests, spread evenly over the files."""


class Requests(Dataset):
    """Ready-made requests for a server: JSON bodies, or proto JSON for gRPC."""

    Options = RequestsOptions
    options: RequestsOptions

    def open(self, model: Description) -> None:
        found = [entry for file in self.options.path for entry in _read(file)]
        logging.getLogger("loadstone").info("Read %d requests from %d files.", len(found), len(self.options.path))
        self._requests = spread(found, self.options.limit, "requests", self.warn)

    def __len__(self) -> int:
        return len(self._requests)

    def sample(self, index: int) -> Arrays:
        return {READY_MADE: np.array([self._requests[index][1]], object)}

    def locate(self, index: int) -> str:
        return self._requests[index][0]

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.limit)


def _read(file: Path) -> Iterator[tuple[str, bytes]]:
    if not _JSON_SUFFIXES.intersection(suffix.lower() for suffix in file.suffixes):
        yield str(file), file.read_bytes()
        return
    lines = list(read_lines(file))
    try:
        whole = json.loads("\n".join(text for _, text in lines))
    except (ValueError, RecursionError) as whole_error:
        for number, text in lines:
            try:
                json.loads(text)
            except (ValueError, RecursionError) as error:
                # If even the first line is no request, the file was meant as one document.
                fault = whole_error if number == lines[0][0] else error
                line = lines[getattr(fault, "lineno", 1) - 1][0] if fault is whole_error else number
                raise InputError(
                    f"{file}:{line}: not valid JSON ({getattr(fault, 'msg', 'it is too deep')}). Correct it."
                ) from error
            yield f"{file}:{number}", text.encode(errors="surrogateescape")
    else:
        # In JSON Lines, a list on one line is one request.
        listed = isinstance(whole, list) and (len(lines) > 1 or ".json" in map(str.lower, file.suffixes))
        for number, request in enumerate(whole if listed else [whole], 1):
            yield f"{file}, request {number}", json.dumps(request, separators=(",", ":")).encode()
