"""Defines the results that a program gets, which know their folders and so can load their records."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from loadstone.analysis.cost import peak_memory_bytes
from loadstone.analysis.token_readings import known_times
from loadstone.reports.page import notebook_html
from loadstone.sdk.errors import InputError
from loadstone.store.layout import written_summary
from loadstone.store.saved import read_records
from loadstone.toolkit.extras import require
from loadstone.trial import result as plain
from loadstone.trial.fault import UNKNOWN, Status

if TYPE_CHECKING:
    import pandas


class Result(plain.Result, frozen=True):
    """Holds one trial's figures and verdict, as result.json does. Whatever is unknown is None."""

    folder: Path | None = Field(None, exclude=True)

    def to_pandas(self) -> "pandas.DataFrame":
        """Give a row for each sample, with the columns of queries.npz, and `latency_ms` and its like."""
        require("pandas", "pandas")
        import pandas

        if self.folder is None or (records := read_records(self.folder)) is None:
            raise InputError(f"this result has no records, so only its figures are known. See {self.folder}.")
        frame = pandas.DataFrame({name: pandas.array(column, "Int64") for name, column in records.items()})
        frame = frame.mask(frame == UNKNOWN)
        frame["status"] = pandas.Categorical.from_codes(
            records["status"], pandas.Index([each.cause for each in Status])
        )
        for figure in ("latency", "ttft", "tpot") if "first_token" in records else ("latency",):
            known, nanoseconds = known_times(figure, records)
            milliseconds = np.full(len(known), np.nan)
            milliseconds[known] = nanoseconds / 1e6
            frame[f"{figure}_ms"] = milliseconds
        return frame

    def __eq__(self, other: object) -> bool:
        """Go by the figures alone, wherever they are kept."""
        return isinstance(other, plain.Result) and self.model_dump() == other.model_dump()

    def _repr_html_(self) -> str:
        return notebook_html(plain.Summary(command="run", valid=self.valid, folder=Path(), results=[self]))


class Summary(plain.Summary, frozen=True):
    """Holds one command's outcome."""

    results: list[Result]  # type: ignore[assignment]

    def to_pandas(self) -> "pandas.DataFrame":
        """Give a row for each result. A nested figure's column is its path, such as `latency_ms.p99`."""
        require("pandas", "pandas")
        import pandas

        return pandas.json_normalize([self._row(result) for result in self.results])

    def _row(self, result: Result) -> dict[str, Any]:
        around = result.folder.parents if result.folder else ()
        within = (cell for cell in self.answer.get("cells", ()) if self.folder.absolute() / cell["folder"] in around)
        figures = {key: value for key, value in result.model_dump().items() if not isinstance(value, list)}
        return {
            **next((cell["values"] for cell in within), {}),
            **figures,
            "score": result.score.value if result.score else None,
            "unit": result.score.unit if result.score else None,
            "peak_memory_bytes": peak_memory_bytes(result),
            "folder": result.folder,
        }

    def _repr_html_(self) -> str:
        return notebook_html(self)


def opened(summary: plain.Summary, folders: list[Path] | None = None) -> Summary:
    """Tell each result its folder. Without `folders`, summary.json says where they are."""
    if folders is None:
        names = written_summary(summary.folder)["results"] if summary.results else []
        folders = [(summary.folder / name).parent for name in names]
    results = [
        Result.model_construct(**dict(result), folder=folder.absolute())
        for result, folder in zip(summary.results, folders, strict=True)
    ]
    fields: dict[str, Any] = {**dict(summary), "results": results}
    return Summary.model_construct(**fields)
