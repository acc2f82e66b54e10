"""Decides which of a table's columns feed each of a model's inputs."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from loadstone import InputError, TableFile, Tensor
from loadstone_datasets.files.json_arrays import is_base64
from loadstone_datasets.files.scored import listed

# For each input, its columns. A lone name gives one value, and a list gives a vector.
Feeds: TypeAlias = dict[str, str | list[str]]

_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|idx|index|uuid)|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]")
_PANDAS_INDEX = ("Unnamed: 0", "__index_level_0__")
_OUTCOMES = ("target", "label", "labels", "class", "outcome", "y")


def column_named(table: TableFile, name: str, key: str) -> str:
    if (column := table.find(name)) is None:
        raise InputError(
            f"dataset.{key} names the column '{name}', but {table.path} has {listed(table.names)}. Correct the name, "
            "or set dataset.header_line if those are not the header."
        )
    return column


def choose_feeds(
    table: TableFile,
    asked: Mapping[str, str | list[str]],
    inputs: Mapping[str, Tensor | None],
    *,
    usual: Mapping[str, str | list[str]],
    needed: Collection[str],
    takes_any: bool,
    scored: Collection[str],
    is_media: Callable[[str], bool],
    warn: Callable[[str], None],
) -> Feeds:
    """`inputs` are the known ones, of which some are `needed`. A model that lists none `takes_any`.

    `usual` has the columns that feed inputs unasked, though they are named otherwise.
    """
    feeds: Feeds = {}
    for name, source in asked.items():
        if not takes_any and name not in inputs:
            raise InputError(f"dataset.inputs_from: the model has no input '{name}'. Choose from {list(inputs)}.")
        columns = [column_named(table, column, f"inputs_from.{name}") for column in as_list(source)]
        feeds[name] = columns[0] if isinstance(source, str) else columns
    if feeds.keys().isdisjoint(usual) and not any(set(as_list(source)) & set(scored) for source in usual.values()):
        feeds |= usual
    for name, tensor in inputs.items():
        column = table.find(name)
        if (
            name not in feeds
            and column
            and column not in scored
            and not _is_one_of_many(table, column, tensor, is_media)
        ):
            feeds[name] = column
    spare = _unused(table, feeds, scored)
    unfed = [name for name in needed if name not in feeds]
    if len(unfed) > 1:
        raise InputError(
            f"the model needs the inputs {listed(unfed)}, but {table.path} has the columns {listed(table.names)}. "
            f"Say which to use with dataset.inputs_from: {{{unfed[0]}: COLUMN, {unfed[1]}: [COLUMN, ...]}}."
        )
    if unfed:
        (name,) = unfed
        feeds[name] = source = _guess(table, name, inputs[name], spare, is_media)
        what = f"the column '{source}'" if isinstance(source, str) else f"the columns {listed(source)}, in that order"
        warn(f"The input '{name}' is assumed to be {what}. dataset.inputs_from overrides that.")
    elif takes_any and not asked:
        feeds |= {column: column for column in spare if _can_be_sent(table, column, is_media)}
    if not feeds:
        raise InputError(f"{table.path} has no inputs besides {listed(table.names)}. Add a column for each input.")
    if (unfed or not asked) and (left_out := _unused(table, feeds, scored)):
        warn(
            f"The columns {listed(left_out)} were left out. To use one, name it in dataset.inputs_from, "
            "dataset.labels or dataset.expected."
        )
    return feeds


def as_list(source: str | list[str]) -> list[str]:
    return [source] if isinstance(source, str) else source


def _unused(table: TableFile, feeds: Feeds, scored: Collection[str]) -> list[str]:
    used = {*scored, *(column for source in feeds.values() for column in as_list(source))}
    return [column for column in table.names if column not in used]


def _can_be_sent(table: TableFile, column: str, is_media: Callable[[str], bool]) -> bool:
    first = table.first(column)
    is_object = isinstance(first, dict) and not is_base64(first) and not is_media(column)
    return column not in _PANDAS_INDEX and not is_object


def _is_one_of_many(table: TableFile, column: str, tensor: Tensor | None, is_media: Callable[[str], bool]) -> bool:
    """Says whether a column only shares the input's name, as `x` among `x`, `y` and `z` does."""
    return (_size(tensor) or 1) > 1 and table.kind(column) in ("numbers", "digits") and not is_media(column)


def _guess(
    table: TableFile, name: str, tensor: Tensor | None, spare: list[str], is_media: Callable[[str], bool]
) -> str | list[str]:
    """Returns the only columns that suit the one input that no column is named after."""
    candidates = [column for column in spare if not _IDENTIFIER.fullmatch(column)]
    with ThreadPoolExecutor() as pool:
        kinds = dict(zip(candidates, pool.map(table.kind, candidates), strict=True))
    lists, numbers, texts = (
        [column for column in candidates if kinds[column] in wanted]
        for wanted in (("lists",), ("numbers", "digits"), ("text",))
    )
    size = _size(tensor)
    takes_text = tensor.dtype == "bytes" if tensor else not numbers
    # A column of outcomes is no feature, unless it may be a coordinate.
    suitable = [column for column in (texts if takes_text else numbers) if column.lower() not in _OUTCOMES]
    if not takes_text and table.find("x") in suitable and len(suitable) != size:
        suitable = [column for column in numbers if column in suitable or column.lower() == "y"]
    if takes_text and len(candidates) == (size or 1):
        suitable = candidates
    media = [column for column in spare if is_media(column)]
    if len(media) == 1 and (set(texts) <= set(media) if tensor and takes_text else len(suitable) != size):
        return media[0]
    if len(lists) == 1 and len(suitable) != size:
        return lists[0]
    if suitable and len(suitable) == (size or (1 if takes_text else len(suitable))):
        return suitable[0] if len(suitable) == 1 else suitable
    amount = f"{size:,} value(s)" if size else "text" if takes_text else "numbers"
    others = [column for column in spare if column not in suitable]
    form = "COLUMN" if takes_text else "[COLUMN, ...]"
    raise InputError(
        f"the input '{name}' takes {amount}, but {table.path} has {len(suitable):,} column(s) of "
        f"{'text' if takes_text else 'numbers'} for it, {listed(suitable)}, besides {listed(others)}. Say which to "
        f"use with dataset.inputs_from, as in --set 'dataset.inputs_from.{name}={form}'. A column of labels goes in "
        "dataset.labels."
    )


def _size(tensor: Tensor | None) -> int | None:
    """Counts an item's values, if that is fixed."""
    if tensor is None or "shape" not in tensor.model_fields_set or tensor.shape[-1:] == (-1,):
        return None
    return math.prod(abs(length) for length in tensor.shape)
