"""Counts how often the gate passes an unchanged real model, and how often it catches one that was slowed."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import loadstone
from comparison import Setup, report_targets

# As docs/regressions.md advises.
REPEATS, DURATION, LIMIT = 5, "1s", 10
UNCHANGED, SLOWED, SLOWDOWN = 40, 20, 1.2


def run(setup: Setup) -> list[bool]:
    unchanged, slowed = [], []
    with tempfile.TemporaryDirectory() as folder:
        # Each run is a command of its own, and is the baseline of the one after it.
        baseline = _measure(setup, Path(folder, "first"), 1)
        for number in range(UNCHANGED):
            if number % (UNCHANGED // SLOWED) == 0:
                slowed.append(_gate(baseline, _measure(setup, Path(folder, f"slowed-{number}"), SLOWDOWN)))
            candidate = _measure(setup, Path(folder, f"same-{number}"), 1)
            unchanged.append(_gate(baseline, candidate))
            baseline = candidate
    same, slow = (Counter(summary.outcome for summary in each) for each in (unchanged, slowed))
    # A figure that passes may still be called worse.
    called_worse = sum(summary.changes[0]["verdict"] in ("worse", "regression") for summary in unchanged)
    print(f"Unchanged: {dict(same)}. Slowed: {dict(slow)}.")
    return report_targets(
        {
            f"It passed {same['passed']} of {UNCHANGED} unchanged; target 36": same["passed"] >= 36,
            f"It called {called_worse} of them worse; target at most 1": called_worse <= 1,
            f"It called {slow['worse']} of {SLOWED} slowed ones worse; target 19": slow["worse"] >= 19,
        }
    )


def _measure(setup: Setup, out: Path, slowdown: float) -> Path:
    model = {
        "kind": f"{Path(__file__).with_name('gate_model.py')}:Slowed",
        "name": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "runtime": "onnx",
        "slowdown": slowdown,
    }
    config = {"model": model, "dataset": {"kind": "table", "path": str(setup.data / "sst2/dev.tsv")}}
    return loadstone.run(config, scenarios=["Offline"], duration=DURATION, repeats=REPEATS, out=out).folder


def _gate(baseline: Path, candidate: Path) -> loadstone.Summary:
    summary = loadstone.compare(baseline, candidate, max_regression=LIMIT, figures="score", out=f"{candidate}-gate")
    (change,) = summary.changes
    noise = f"{change['change_percent']:+.1f}%, give or take {change['noise_percent']:.1f}%"
    print(f"  {candidate.name}: {summary.outcome}; {change['verdict']}; {noise}", file=sys.stderr, flush=True)
    return summary
