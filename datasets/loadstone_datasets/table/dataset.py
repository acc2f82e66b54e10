"""Defines the `table` plugin."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from loadstone import Arrays, Count, Description, ImageRecipe, InputError, InputPath, TableFile, Tensor, fingerprint
from loadstone_datasets.files.scored import USUAL_LABELS, ScoredFile, ScoredOptions
from loadstone_datasets.inspection import heard_seconds, image_sizes
from loadstone_datasets.spread import spread
from loadstone_datasets.table.feeds import Feeds, as_list, choose_feeds, column_named
from loadstone_datasets.table.media import MediaColumn, Medium, medium_of
from loadstone_datasets.table.task_columns import (
    ANSWERS,
    USUAL_NAMES,
    as_cell,
    is_list_of_texts,
    task_scorer,
    usual_feeds,
    words_in,
)
from loadstone_datasets.table.values import RowReader, read_classes, read_expected, read_input, shaped
from loadstone_datasets.text.overlong import warn_of_overlong

_RESIDENT_ROWS = 16_384
_RESIDENT_FILES = 1024
_USUAL_SAMPLE_RATE = 16_000
# These take nothing but files, whatever their names end in.
_TASK_MEDIA: dict[str | None, Medium] = {"speech": "audio", "detector": "image"}


class TableOptions(ScoredOptions):
    inputs_from: dict[str, str | Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    """For each input, its column, or the columns to stack into a vector. Without it, a column of the input's name."""
    header_line: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """The line that names the columns, or 0 for none, which names them 1, 2 and so on. Without it, it is looked for."""
    decimal_mark: Literal[".", ","] | None = None
    """For a file whose numbers do not show it, as 1,234 does not."""
    media: dict[str, Literal["image", "audio", "none"]] = Field(default_factory=dict)
    """For a column, whether it names `image` or `audio` files, or `none`. Without it, its first cell's suffix says."""
    folder: InputPath | None = None
    """Where the names of those files start from, if not from the table's own folder."""
    preprocess: ImageRecipe | None = None
    """An image recipe or its name, in place of the model's."""
    sample_rate: Annotated[Count, Field(le=768_000)] | None = None
    """The rate that the model takes sound at. Without it, 16,000 is assumed."""


class Table(ScoredFile):
    """A CSV, TSV, Parquet or JSON Lines file. A row is a sample, and columns feed the model's inputs."""

    Options = TableOptions
    options: TableOptions
    reads_whole = True

    def open(self, model: Description) -> None:
        options, signature = self.options, model.signature
        self._model = model
        has_columns = options.inputs_from or options.labels or options.header_line is not None
        is_list = not has_columns and is_list_of_texts(options.path, model)
        self._table = table = TableFile(
            options.path,
            wanted=self._wanted_names(),
            header_line=0 if is_list else options.header_line,
            mend=as_cell if is_list else None,
            decimal_mark=options.decimal_mark,
        )
        for note in table.notes:
            self.warn(note)
        noted = len(table.notes)
        self.keys = table.names
        self._rows = np.arange(len(table))
        if options.limit:
            self._rows = np.array(spread(range(len(table)), options.limit, "rows", self.warn))
        self._medium = cache(self._find_medium)
        self._media = {column_named(table, column, "media"): medium for column, medium in options.media.items()}
        self._files: list[Path] = []
        self.resident = _RESIDENT_ROWS

        usual = usual_feeds(table, model, lambda column: self._medium(column) is not None)
        if is_list:
            usual = {"text": table.names[0]}
        if (
            model.task == "reranker"
            and sum(table.kind(column) == "text" for column in table.names) < 2
            and not options.inputs_from
        ):
            raise InputError(
                f"{model.name} is run as a reranker, which takes two columns of text, but {options.path} has "
                f"{table.names!s:.200}. Add one or, if it scores lone texts, set model.kind: text-classifier."
            )
        asked_text = options.inputs_from.get("text") or usual.get("text") or []
        # An embedder takes a pair as two items.
        self._pair_is_items = model.task == "embedder" and len(as_list(asked_text)) == 2
        labels = self._label_column()
        expected = {name: column_named(table, key, f"expected.{name}") for name, key in options.expected.items()}
        for name in options.inputs:
            if signature.all_inputs and name not in signature.all_inputs:
                raise InputError(f"dataset.inputs names '{name}', but the model takes {list(signature.all_inputs)}.")
        inputs = {name: self._tensor(name) for name in signature.all_inputs or options.inputs}
        feeds = choose_feeds(
            table,
            options.inputs_from,
            inputs,
            usual=usual,
            needed=signature.inputs if signature.all_inputs else options.inputs,
            takes_any=not signature.all_inputs,
            scored=[labels] if labels else expected.values(),
            is_media=lambda column: self._medium(column) is not None,
            warn=self.warn,
        )
        self._readers = {name: self._reader(name, source) for name, source in feeds.items()}
        self._shapes = {name: self._shape(name) for name in feeds}
        self._warn_of_folded_rows()
        words = self._read_words(feeds)
        if model.task and "text" in feeds:
            warn_of_overlong(model, map(self._texts, range(len(self))), self.locate, self.warn)
        if model.task in ANSWERS and not expected:
            if scorer := task_scorer(table, model, labels, self._rows.tolist(), options.classes, words, self.warn):
                self.score_with(scorer)
        elif labels:
            self.score_labels(read_classes(table, labels, self._rows, options.classes), model)
        elif expected:
            self.score_outputs({name: read_expected(table, column, self._rows) for name, column in expected.items()})
        # Reading the columns adds notes, from several threads in any order.
        for note in sorted(table.notes[noted:]):
            self.warn(note)

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, index: int) -> Arrays:
        row, sample = int(self._rows[index]), {}
        for name, read in self._readers.items():
            array = shaped(np.array(read(row), order="C"), self._shapes[name])
            if (shape := self.options.declared_shape(name)) and not self.options.inputs[name].fits(array.shape):
                raise InputError(
                    f"{self.locate(index)}: '{name}' has the shape {list(array.shape)}, but dataset.inputs says "
                    f"{list(shape)}. Correct one of them."
                )
            sample[name] = array if self._pair_is_items else array[None]
        return sample

    def load(self, indices: Sequence[int]) -> Iterable[Arrays]:
        if self.resident != _RESIDENT_FILES:
            return super().load(indices)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.sample, indices))

    def locate(self, index: int) -> str:
        return self._table.place(int(self._rows[index]))

    def fingerprint(self) -> str:
        options = self.options.model_dump(mode="json", exclude={"path", "folder", "class_output", "classes"})
        try:
            return fingerprint(self.options.path, self._files, options)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.") from error

    def _wanted_names(self) -> list[str]:
        options = self.options
        sources = [column for source in options.inputs_from.values() for column in as_list(source)]
        scored = [options.labels] if options.labels else options.expected.values() or USUAL_LABELS
        usual = [*USUAL_NAMES, *ANSWERS.get(self._model.task, ())] if self._model.task else []
        return [*sources, *scored, *options.inputs, *self._model.signature.all_inputs, *usual]

    def _label_column(self) -> str | None:
        options, task = self.options, self._model.task
        if task == "detector" or (task == "embedder" and not self._pair_is_items):
            if options.labels:
                needs = "boxes. Set dataset.kind: coco" if task == "detector" else "pairs. Name two columns for `text`"
                raise InputError(f"dataset.labels: this model is scored on {needs}, or remove dataset.labels.")
            return None
        if options.labels:
            return column_named(self._table, options.labels, "labels")
        if options.expected:
            return None
        sources = [column for source in options.inputs_from.values() for column in as_list(source)]
        fed = {self._table.find(name) for name in [*sources, *self._model.signature.inputs]}
        column = self._table.find(*ANSWERS.get(task or "", USUAL_LABELS))
        return None if column in fed else column

    def _read_words(self, feeds: Feeds) -> dict[int, list[str]]:
        """Has a token classifier's text made from its words, which may be a list, and returns those of each row."""
        if self._model.task != "token-classifier":
            return {}
        name, source = next(iter(feeds.items()))
        words = words_in(self._table, as_list(source)[0], self._rows.tolist())
        self._readers[name] = lambda row: np.array(" ".join(words[row]).encode(), object)
        return words

    def _texts(self, index: int) -> tuple[bytes, ...]:
        row = int(self._rows[index])
        return tuple(text for name, read in self._readers.items() if name.startswith("text") for text in read(row).flat)

    def _inspect(self, files: MediaColumn, medium: Medium) -> None:
        """Decodes the files that a task will decode under the clock."""

        def read(index: int) -> bytes:
            return files.encoded(int(self._rows[index]))

        def locate(index: int) -> str:
            return files.place(int(self._rows[index]))

        if medium == "audio":
            self.audio_seconds = heard_seconds(self._model, len(self), read, locate, self.warn)
        else:
            image_sizes(len(self), read, locate)

    def _tensor(self, name: str) -> Tensor | None:
        return self.options.tensor(name, self._model.signature)

    def _shape(self, name: str) -> tuple[int, ...] | None:
        tensor = self._tensor(name)
        return tensor.shape if tensor and "shape" in tensor.model_fields_set else None

    def _find_medium(self, column: str) -> Medium | None:
        asked = self._media.get(column)
        if not asked and self._model.task and "text" in self._model.signature.inputs:
            # A sentence may end as a file's name does.
            return None
        return None if asked == "none" else asked or medium_of(self._table, column)

    def _reader(self, name: str, source: str | list[str]) -> RowReader:
        tensor, columns = self._tensor(name), as_list(source)
        dtype = tensor.dtype if tensor and "dtype" in tensor.model_fields_set else None
        if len(columns) == 1 and (medium := self._medium(columns[0]) or _TASK_MEDIA.get(self._model.task)):
            return self._media_reader(columns[0], medium, dtype, self._shape(name))
        return read_input(self._table, columns, dtype, self.warn, stacked=isinstance(source, list))

    def _media_reader(self, column: str, medium: Medium, dtype: str | None, shape: tuple[int, ...] | None) -> RowReader:
        options = self.options
        files = MediaColumn(self._table, column, options.folder or options.path.parent, self._rows.tolist())
        self._files += files.files
        self.resident = _RESIDENT_FILES
        if self._model.task in _TASK_MEDIA:
            self._inspect(files, medium)
        recipe = options.preprocess or self._model.image
        if dtype == "uint8" and shape in (None, (-1,)):
            return lambda row: np.frombuffer(files.encoded(row), np.uint8)
        can_decode = recipe if medium == "image" else options.sample_rate
        if self._model.takes_files:
            stays_encoded = not (options.preprocess if medium == "image" else options.sample_rate)
        else:
            stays_encoded = not can_decode and not self._model.signature.inputs
        if dtype == "bytes" or (dtype is None and stays_encoded):
            return lambda row: np.array(files.encoded(row), object)
        if medium == "audio":
            if not options.sample_rate:
                self.warn(f"The model is assumed to take sound at {_USUAL_SAMPLE_RATE:,} Hz. Set dataset.sample_rate.")
            return lambda row: files.waveform(row, options.sample_rate or _USUAL_SAMPLE_RATE)
        if recipe is None:
            raise InputError(
                f"'{column}' names images, but the model {self._model.name} does not say how they are prepared. Set "
                "dataset.preprocess to mlperf-pytorch, mlperf-tensorflow, mlperf-onnx or a recipe of your own."
            )
        return lambda row: files.image(row, recipe)

    def _warn_of_folded_rows(self) -> None:
        for name, read in self._readers.items():
            flat = np.asarray(read(int(self._rows[0])))
            array = shaped(flat, self._shapes[name])
            if flat.ndim == 1 and array.squeeze().ndim > 1 and not self.options.declared_shape(name):
                self.warn(
                    f"A row's values are assumed to fill '{name}', of the shape {list(array.shape)}, in row-major "
                    "order. List the columns in that order in dataset.inputs_from."
                )
