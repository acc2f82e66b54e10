"""Reads TFRecord files as the `tfrecord` data set."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import google_crc32c
import numpy as np

from loadstone import Arrays, Count, Dataset, Description, InputError, InputFiles, Options, fingerprint
from loadstone_datasets.spread import spread_stream

MAX_RECORD = 256 << 20
_REMEDY = "Copy or write the file again."


class TfRecordOptions(Options):
    path: InputFiles
    """A file, a glob or a list of them. Each may be gzipped or zlib-compressed."""
    input_name: str | None = None
    """The input that takes the records, unparsed. Without it, the model's only one, or `examples`."""
    batch: Count = 1
    """The records in a sample. A last, short batch is left out."""
    limit: Count | None = None
    """Use this many records, spread evenly over the files."""


class TfRecord(Dataset):
    """TFRecord files, with their checksums verified. Each record is one byte string."""

    Options = TfRecordOptions
    options: TfRecordOptions

    def open(self, model: Description) -> None:
        options, inputs = self.options, list(model.signature.inputs)
        self._name = options.input_name or (inputs[0] if len(inputs) == 1 else "examples")
        self._records = spread_stream(
            lambda: (record for file in options.path for record in read_records(file)),
            options.limit,
            "records",
            self.warn,
        )
        if len(self._records) < options.batch:
            raise InputError(
                f"{options.path[0]} has {len(self._records)} records, under dataset.batch. Lower that, or add files."
            )

    def __len__(self) -> int:
        return len(self._records) // self.options.batch

    def sample(self, index: int) -> Arrays:
        start = index * self.options.batch
        return {self._name: np.array(self._records[start : start + self.options.batch], object)}

    def fingerprint(self) -> str:
        return fingerprint(self.options.path, self.options.model_dump(exclude={"path"}))


def read_records(path: Path) -> Iterator[bytes]:
    number = 1
    try:
        with _opened(path) as file:
            while header := file.read(12):
                length = int.from_bytes(_verified(header, 8), "little")
                if length > MAX_RECORD:
                    raise ValueError(f"it claims {length:,} bytes, and a record may have {MAX_RECORD:,}")
                yield _verified(file.read(length + 4), length)
                number += 1
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}, record {number}: {error}. Check that it is a TFRecord file. {_REMEDY}") from error


def _verified(framed: bytes, length: int) -> bytes:
    """Returns the first `length` bytes, if the masked CRC-32C that follows them is right."""
    if len(framed) < length + 4:
        raise ValueError("it is cut short")
    crc = google_crc32c.value(content := framed[:length])
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != int.from_bytes(framed[length:], "little"):
        raise ValueError("its checksum is wrong")
    return content


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        start = file.read(12)
    try:
        # A plain file's first length may look like either signature, so its checksum is asked first.
        _verified(start, 8)
    except ValueError:
        if start.startswith(b"\x1f\x8b"):
            return gzip.open(path)
        if start.startswith(b"\x78"):
            return io.BufferedReader(_ZlibFile(path))
    return path.open("rb")


class _ZlibFile(io.FileIO):
    """Streams a zlib-compressed file. The standard library opens only gzip ones."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._stream = zlib.decompressobj()

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._stream.eof:
            packed = self._stream.unconsumed_tail or self.read(1 << 16)
            if plain := self._stream.decompress(packed, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
            if not packed:
                raise EOFError("it is cut short")
        return 0
