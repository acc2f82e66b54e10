"""Makes a matrix's table."""

from collections.abc import Iterator, Mapping, Sequence

from loadstone.reports.table import ReportTable, cell
from loadstone.trial.result import Summary
from loadstone.trial.summary_rows import Cell


def name_of_cell(values: Mapping[str, str]) -> str:
    return ", ".join(f"{short}={text}" for short, text in zip(_short_keys(list(values)), values.values(), strict=True))


def standing(summary: Summary, row: Cell) -> str:
    if row == summary.answer["best"]:
        return "best"
    if row in summary.answer["ties"]:
        return "ties"
    if row["valid"]:
        return "valid"
    return "ruled out" if row["score"] else "failed"


def matrix_tables(summary: Summary) -> Iterator[ReportTable]:
    answer = summary.answer
    if not (rows := answer.get("cells")):
        return
    metric = answer["metric"]
    columns = {
        answer["unit"] or "Score": [cell(row["score"]) for row in rows],
        "Range": [_range(row["scores"]) for row in rows],
        metric: [f"{row['accuracy'][metric]:.4g}" if metric in (row["accuracy"] or ()) else "-" for row in rows],
        "Memory MB": [cell(row["peak_memory_bytes"], divisor=1e6) for row in rows],
        "Cost/M": [cell((row["cost_per_million"] or {}).get("samples")) for row in rows],
        "Cost/M tokens": [cell((row["cost_per_million"] or {}).get("output_tokens")) for row in rows],
    }
    columns = {heading: texts for heading, texts in columns.items() if set(texts) != {"-"}}
    lines = [
        [
            str(number + 1),
            *row["values"].values(),
            standing(summary, row),
            *(texts[number] for texts in columns.values()),
        ]
        for number, row in enumerate(rows)
    ]
    note = f"The figure is {answer['figure']}. Each cell has a report of its own, under cells/."
    yield ReportTable("Cells", ["Cell", *_short_keys(list(rows[0]["values"])), "Verdict"], list(columns), lines, note)
    reasons = [[str(number), row["reason"]] for number, row in enumerate(rows, 1) if row["reason"]]
    yield ReportTable("Cells that are not valid", ["Cell", "Why it is not valid"], [], reasons)


def _range(scores: Sequence[float]) -> str:
    return f"{cell(min(scores))} to {cell(max(scores))}" if len(scores) > 1 else "-"


def _short_keys(keys: Sequence[str]) -> Sequence[str]:
    """Give the keys' last parts, if those tell them apart."""
    ends = [key.rpartition(".")[2] for key in keys]
    return ends if len(set(ends)) == len(ends) else keys
