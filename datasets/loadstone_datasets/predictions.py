"""Writes the file of predictions beside the accuracy log."""

import json
from pathlib import Path


def write_predictions(folder: Path, predictions: object) -> None:
    draft = folder / ".predictions.json.partial"
    draft.write_text(json.dumps(predictions, indent=1) + "\n")
    draft.replace(folder / "predictions.json")
