"""Writes the files of predictions beside the accuracy log."""

import json
from pathlib import Path


def write_predictions(folder: Path, predictions: object) -> None:
    _write_whole(folder / "predictions.json", json.dumps(predictions, indent=1) + "\n")


def write_lines(file: Path, entries: list[dict[str, object]]) -> None:
    _write_whole(file, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))


def _write_whole(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.partial")
    draft.write_text(text, "utf-8")
    draft.replace(file)
