"""Times each task Offline beside transformers' pipeline, in fp32 and in its fastest precision that keeps its score."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import loadstone
import task_baselines
from comparison import Setup, alternate, in_fresh_process, measure, report
from loadstone.toolkit.registry import DATASETS, MODELS
from loadstone_suts.runtimes.openvino_models import has_precision
from task_cases import CASES

KEPT_SHARE = 0.99


def run(setup: Setup, tasks: tuple[str, ...]) -> list[bool]:
    return [met for task in tasks for met in _compare(setup, task)]


def _compare(setup: Setup, task: str) -> list[bool]:
    precisions, samples = _precisions_that_keep_the_score(setup, task), _drawn_samples(setup, task)
    theirs: dict[str, list[float]] = {}

    def baselines() -> float:
        for name, rate in in_fresh_process(task_baselines.rates, task, samples).items():
            theirs.setdefault(name, []).append(rate)
        return theirs["pipeline"][-1]

    def offline(precision: str) -> float:
        return measure(_config(setup, task, precision)).score.value

    first, *others = [(precision, partial(offline, precision)) for precision in precisions]
    rate = alternate(setup.rounds, dict([first, ("pipeline", baselines), *others]))
    best = max(precisions, key=lambda precision: median(rate[precision]))

    def beside(precision: str, name: str, least: float = 0) -> bool:
        return report(f"{task}, {precision}, beside {name}", "samples/s", rate[precision], theirs[name], least=least)

    if task in ("speech", "detector"):
        return [beside("fp32", "pipeline"), *(beside(best, name, 1.5) for name in theirs)]
    batches = [f"batch {size}" for size in task_baselines.HAND_BATCHES]
    by_hand = max(batches, key=lambda name: median(theirs[name]))
    met = [beside("fp32", "pipeline", 2), beside(best, "pipeline", 4), beside("fp32", by_hand, 1)]
    if "sentence-transformers" in theirs:
        met.append(beside("fp32", "sentence-transformers"))
    return met


def _precisions_that_keep_the_score(setup: Setup, task: str) -> list[str]:
    metric = "word_accuracy" if task == "speech" else CASES[task].metric
    scores = {}
    for precision in ("fp32", "bf16", "int8") if has_precision("bf16") else ("fp32", "int8"):
        try:
            result = measure({**_config(setup, task, precision), "mode": "accuracy"})
        except loadstone.InputError as refusal:
            print(f"{task}, {precision}: {refusal}", flush=True)
            continue
        scores[precision] = result.accuracy[metric]
        print(
            f"{task}, {precision} on {result.settings['model']['runtime']}: {metric} {scores[precision]:.2f}",
            flush=True,
        )
    return [precision for precision, score in scores.items() if score >= KEPT_SHARE * scores["fp32"]]


def _drawn_samples(setup: Setup, task: str) -> list[loadstone.Arrays]:
    """Give the very samples that LoadGen draws, which its seeds fix."""
    config = _config(setup, task, "fp32")
    with tempfile.TemporaryDirectory() as folder:
        loadstone.run(config, out=folder)
        indices = np.load(Path(folder, "Offline/performance/queries.npz"))["index"]
    model, dataset = MODELS.find(task), DATASETS.find(CASES[task].dataset)
    opened = dataset(dataset.Options(path=setup.data / CASES[task].path))
    opened.open(model(model.Options(name=CASES[task].model)).describe())
    return [opened.sample(int(index)) for index in indices]


def _config(setup: Setup, task: str, precision: str) -> dict[str, object]:
    case = CASES[task]
    return {
        "model": {"kind": task, "name": case.model, "device": "cpu", "precision": precision},
        "dataset": {"kind": case.dataset, "path": setup.data / case.path},
        "scenarios": {"Offline": {"min_duration": "0s", "min_queries": case.timed}},
    }
