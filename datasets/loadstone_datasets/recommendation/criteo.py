"""Serves Criteo's click logs as the `criteo` data set."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Count, Description, InputError, InputFile, Options, Tensor, fingerprint
from loadstone_datasets.recommendation.base import ClickDataset, generate, needed_tables
from loadstone_datasets.recommendation.criteo_rows import CATEGORICAL, DENSE, read_rows
from loadstone_datasets.recommendation.ids import hash_ids
from loadstone_datasets.recommendation.sizes import Sizes

_GENERATED_SAMPLES = 64


class CriteoOptions(Options):
    path: InputFile | None = None
    """Criteo's Kaggle or Terabyte TSV, which may be gzipped. Without it, generated rows."""
    split: Literal["all", "train", "test"] = "all"
    """`test` is every fifth row, and `train` the others."""
    limit: Count | None = None
    """Use this many rows, spread evenly over the file."""
    items: Sizes = Sizes()


class Criteo(ClickDataset):
    """Criteo's click logs, hashed into the model's tables. A sample is a run of rows."""

    Options = CriteoOptions
    options: CriteoOptions

    def open(self, model: Description) -> None:
        options, self._model = self.options, model
        tables = needed_tables(model, "Criteo", {"sparse"}, "dlrm, wide-deep or mt-wide-deep")["sparse"]
        if len(tables) != CATEGORICAL or model.signature.inputs.get("dense") != Tensor(shape=(DENSE,)):
            raise InputError(
                f"Criteo has {DENSE} dense features and {CATEGORICAL} categories. Set model.dense: {DENSE}, and give "
                f"model.tables {CATEGORICAL} tables (it has {len(tables)}), as the preset dlrm-criteo does."
            )
        self._digest, self._rows = fingerprint(options.path), None
        self.generated = not options.path
        if options.path:
            self._rows = read_rows(options.path, self._digest, options.split, options.limit, self.warn)
            self.warn_if_trained_on(model, self._digest, options.split)
            if options.limit == len(self._rows):
                self.warn(f"Only {options.limit:,} rows were used, spread over the file.")
            self._starts = _sample_starts(options.items, len(self._rows))
        else:
            self.warn("The rows are generated, so only speed is measured. An AUC needs real ones: set dataset.path.")
            self._starts = np.cumsum([0, *options.items.draw(_GENERATED_SAMPLES, 0)])
        self.choose_metrics(model, labelled=self._rows is not None)
        self.limit_memory(model, int(np.diff(self._starts).mean()))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def sample(self, index: int) -> Arrays:
        start, stop = self._starts[index : index + 2]
        if self._rows is None:
            return generate(self._model, stop - start, [index])
        rows = self._rows[start:stop]
        return {"dense": np.array(rows["dense"]), "sparse": hash_ids(rows["categorical"], self._model.tables["sparse"])}

    def labels(self, index: int) -> NDArray[Any] | int:
        return 0 if self._rows is None else self._rows["label"][self._starts[index] : self._starts[index + 1]]

    def fingerprint(self) -> str:
        return fingerprint(self._digest, self.options.model_dump(exclude={"path"}), self._model.tables)


def _sample_starts(sizes: Sizes, rows: int) -> NDArray[np.int64]:
    """Returns the row at which each sample starts, and the end. The last sample takes what is left."""
    samples = 1024
    while (ends := np.cumsum(sizes.draw(samples, 0)))[-1] < rows:
        samples *= 4
    return np.concatenate([[0], ends[ends < rows], [rows]])
