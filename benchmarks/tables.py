"""Measures how long the `table` data set takes to open a million rows, beside pyarrow reading the same file."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow
from pyarrow import compute, csv, json, parquet

from comparison import Setup, alternate, in_fresh_process, report
from loadstone import Description, Signature, TableFile, Tensor
from loadstone_datasets.table.dataset import Table

ROWS, FEATURES = 1_000_000, 10
NUMBERS, TEXT = Tensor(shape=(FEATURES,)), Tensor(dtype="bytes")
TITLE = "Measurements\r\n\r\n"


def run(setup: Setup) -> list[bool]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_files(folder)
        met = []
        for title, file, tensor, read in [
            ("CSV of numbers", "numbers.csv", NUMBERS, csv.read_csv),
            ("the same, from a spreadsheet", "spreadsheet.csv", NUMBERS, _read_spreadsheet),
            ("CSV of quoted text", "text.csv", TEXT, _read_text),
            ("Parquet", "numbers.parquet", NUMBERS, parquet.read_table),
            ("JSON Lines", "numbers.jsonl", NUMBERS, json.read_json),
        ]:
            contenders = {
                "pyarrow": partial(in_fresh_process, _milliseconds, read, folder / file),
                "loadstone": partial(in_fresh_process, _milliseconds, partial(_open, tensor), folder / file),
            }
            times = alternate(setup.rounds, contenders)
            met.append(report(f"A million rows, {title}", "ms", times["loadstone"], times["pyarrow"], most=3))
        return met


def _milliseconds(read: Callable[[Path], object], file: Path) -> float:
    # Imports and thread pools are ready for both.
    TableFile(file.with_name("small.csv"))
    start = time.perf_counter()
    read(file)
    return 1000 * (time.perf_counter() - start)


def _open(tensor: Tensor, file: Path) -> None:
    dataset = Table(Table.Options(path=file))
    # The plan's assumptions would be printed in every round.
    dataset.warn = lambda text: None
    dataset.open(Description(name="model", signature=Signature(inputs={"x": tensor})))
    assert len(dataset) == ROWS and dataset.metrics and dataset.sample(ROWS - 1)["x"].shape == (1, *tensor.shape)


def _read_spreadsheet(file: Path) -> pyarrow.Table:
    return csv.read_csv(
        file, csv.ReadOptions(skip_rows=2), csv.ParseOptions(delimiter=";"), csv.ConvertOptions(decimal_point=",")
    )


def _read_text(file: Path) -> pyarrow.Table:
    return csv.read_csv(file, parse_options=csv.ParseOptions(newlines_in_values=True))


def _write_files(folder: Path) -> None:
    generator = np.random.default_rng(0)
    features = {f"f{number}": generator.normal(size=ROWS).round(5) for number in range(FEATURES)}
    numbers = pyarrow.table(features | {"label": generator.integers(0, 10, ROWS)})
    csv.write_csv(numbers, folder / "numbers.csv")
    csv.write_csv(numbers[:10], folder / "small.csv")
    parquet.write_table(numbers, folder / "numbers.parquet")
    with (folder / "numbers.jsonl").open("wb") as file:
        for batch in numbers.to_batches(10_000):
            file.writelines(orjson.dumps(row) + b"\n" for row in batch.to_pylist())
    clean = (folder / "numbers.csv").read_text().replace('"', "")
    saved = TITLE + clean.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    (folder / "spreadsheet.csv").write_bytes(saved.encode("utf-8-sig"))
    words = pyarrow.array(["the", "plot,", "was", "café", "slow", "and", "wonderful", "acting"])
    sentences = compute.binary_join_element_wise(*(words.take(generator.integers(0, 8, ROWS)) for _ in range(16)), " ")
    moods = pyarrow.array(["negative", "positive"]).take(generator.integers(0, 2, ROWS))
    csv.write_csv(pyarrow.table({"text": sentences, "label": moods}), folder / "text.csv")
