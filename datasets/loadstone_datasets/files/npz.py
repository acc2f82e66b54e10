"""Reads a NumPy archive as the `npz` data set."""

import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import InputError
from loadstone_datasets.files.base import Columns, FileDataset, Inputs, may_take_text
from loadstone_datasets.outputs import is_text

_FORM = "Save it with numpy.savez(path, NAME=array, ...), with axis 0 counting samples."


class Npz(FileDataset):
    """A NumPy archive: the keys are input names, and axis 0 counts samples."""

    def read(self, needed: Collection[str], *, taken: Inputs) -> Columns:
        path = self.options.path
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not an npz archive. {_FORM}")
        with np.load(path, allow_pickle=False) as archive:
            arrays = {key: self._array(archive, key) for key in archive}
        unneeded_text = [key for key, array in arrays.items() if is_text(array) and key not in needed]
        numbers = [array for array in arrays.values() if not is_text(array)]
        lengths = {array.shape[:1] for array in numbers or [arrays[key] for key in arrays if key not in unneeded_text]}
        columns = {}
        for key, array in arrays.items():
            if is_text(array) and lengths and array.shape[:1] not in lengths:
                # Such as the names of the classes.
                self.warn(f"The key '{key}' holds text that lacks an entry for each sample, and was left out.")
            elif key in unneeded_text and lengths and not may_take_text(taken, arrays):
                self.warn(f"The key '{key}' holds text, and was left out. To send it, name it in dataset.inputs.")
            else:
                columns[key] = self._column(key, array)
        counts = {key: len(array) for key, array in columns.items()}
        if len(set(counts.values())) != 1:
            raise InputError(f"{path}: every array needs the same number of samples, but they have {counts}. {_FORM}")
        return columns

    def place(self, row: int) -> str:
        return f"{self.options.path}, row {row}"

    def _array(self, archive: Mapping[str, NDArray[Any]], key: str) -> NDArray[Any]:
        try:
            return np.asarray(archive[key])
        except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            reason = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else error
            raise InputError(f"{self.options.path}: '{key}' cannot be read ({reason}). {_FORM}") from error

    def _column(self, key: str, array: NDArray[Any]) -> Sequence[NDArray[Any]] | NDArray[Any]:
        if array.dtype.kind not in "biufSU" or not array.ndim or not array.size:
            raise InputError(
                f"{self.options.path}: '{key}' is {array.dtype} {list(array.shape)}, not numbers for each sample, "
                f"nor text. {_FORM}"
            )
        if not is_text(array):
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        try:
            texts = (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.options.path}: '{key}' holds {error.object[:40]!a}, which is not valid Unicode text. "
                "Decode it as UTF-8 before saving, or save it as bytes."
            ) from None
        # Indexing by sample would give a bare bytes object for a lone string.
        return [texts[row, ...] for row in range(len(texts))]
