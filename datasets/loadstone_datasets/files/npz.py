"""The `npz` plugin."""

import zipfile
import zlib
from collections.abc import Collection

import numpy as np

from loadstone import InputError
from loadstone_datasets.files.base import FileDataset, Table

_FORM = "Save it with numpy.savez(path, NAME=array, ...), with axis 0 counting samples."


class Npz(FileDataset):
    """A NumPy archive: the keys are input names, and axis 0 counts samples."""

    def read(self, needed: Collection[str]) -> Table:
        path = self.options.path
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not an npz archive. {_FORM}")
        table = {}
        with np.load(path, allow_pickle=False) as archive:
            for key in archive:
                try:
                    array = np.asarray(archive[key])
                except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
                    fault = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else error
                    raise InputError(f"{path}: '{key}' cannot be read ({fault}). {_FORM}") from error
                if array.dtype.kind in "US" and key not in needed and len(archive) > 1:
                    self.warn(f"The key '{key}' holds text, and was left out.")
                    continue
                if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
                    raise InputError(
                        f"{path}: '{key}' is {array.dtype} {list(array.shape)}, not numbers for each sample. {_FORM}"
                    )
                table[key] = array.astype(array.dtype.newbyteorder("="), copy=False)
        counts = {key: len(array) for key, array in table.items()}
        if len(set(counts.values())) != 1:
            raise InputError(f"{path}: every array needs the same number of samples, but they have {counts}. {_FORM}")
        return table

    def place(self, row: int) -> str:
        return f"{self.options.path}, row {row}"
