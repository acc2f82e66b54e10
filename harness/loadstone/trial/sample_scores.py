"""Keeps each sample's part in a score beside the accuracy log."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loadstone.sdk.metric import Mean
from loadstone.toolkit.files import write_whole

SAMPLE_SCORES = "sample_scores.json"


def write_sample_scores(folder: Path, scores: Mapping[str, Any]) -> None:
    values = {name: list(map(float, score.values)) for name, score in scores.items() if isinstance(score, Mean)}
    if values:
        write_whole(folder / SAMPLE_SCORES, json.dumps(values).encode())
