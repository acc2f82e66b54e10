"""Makes result folders with known figures, by editing copies of the released result."""

import json
import shutil
from pathlib import Path

from support.runs import FORMAT_1, read_json


def saved(name, mode, results, **summary):
    """A folder with one edited copy of the released result for each of `results`."""
    folder, paths = Path(name), []
    folder.mkdir(parents=True)
    for number, changes in enumerate(results):
        shutil.copytree(FORMAT_1 / "SingleStream" / mode, folder / str(number))
        paths.append(f"{number}/result.json")
        (folder / paths[-1]).write_text(json.dumps(read_json(folder / paths[-1]) | changes))
    (folder / "summary.json").write_text(
        json.dumps(read_json(FORMAT_1 / "summary.json") | summary | {"results": paths})
    )
    return name


def timed(name, scores, tails=None, **summary):
    """Repeats of SingleStream with these scores and p99 latencies, in ms."""
    results = [
        {"score": {"name": "p90", "value": score, "unit": "ms"}, "latency_ms": {"p50": score / 2, "p99": tail}}
        for score, tail in zip(scores, tails or scores, strict=True)
    ]
    return saved(name, "performance", results, **summary)
