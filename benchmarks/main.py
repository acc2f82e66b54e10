"""Runs each suite's contenders in alternating rounds and reports their ratios."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import bert
import clients
import endurance
import endurance_jobs
import feeding
import gate
import llm
import local_llm
import network
import overhead
import pacing
import recommender
import resnet
import soak
import start_up
import tables
import tasks
import truth
import truth_decisions
import truth_llm
import tuning
from comparison import Setup

USUAL = {
    module.__name__.replace("_", "-"): module.run
    for module in (overhead, network, clients, start_up, feeding, pacing, bert, resnet, recommender, tuning, tables)
}
# These run only when named: the first installs 3 GB of other clients, and the rest take five minutes or more each.
SUITES = USUAL | {
    "llm": llm.run,
    "local-llm": local_llm.run,
    "text": partial(tasks.run, tasks=("text-classifier", "embedder", "reranker", "token-classifier")),
    "speech": partial(tasks.run, tasks=("speech",)),
    "detection": partial(tasks.run, tasks=("detector",)),
    "truth": truth.run,
    "truth-llm": truth_llm.run,
    "truth-decisions": truth_decisions.run,
    "gate": gate.run,
    "endurance": partial(endurance.run, jobs=endurance_jobs.LOADS),
    "endurance-data": partial(endurance.run, jobs=endurance_jobs.DATA),
    "soak": soak.run,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; the default is all before llm"
    )
    parser.add_argument("--rounds", type=int, default=5)
    data = Path(os.environ.get("LOADSTONE_TEST_DATA") or ".")
    squad, imagenet = data / "squad" if (data / "squad").is_dir() else data, data / "imagenet"
    parser.add_argument("--squad", type=Path, default=squad / "dev-v1.1.json", help="from `loadstone data squad`")
    parser.add_argument("--images", type=Path, default=imagenet / "val-227", help="labelled ImageNet images")
    others = [imagenet / "val-original", imagenet / "odd"]
    parser.add_argument("--calibration", type=Path, nargs="+", default=others, help="other images, for int8")
    arguments = parser.parse_args()
    suites = arguments.suites or list(USUAL)
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite {min(unknown)}; choose from {', '.join(SUITES)}")
    for suite, paths in {
        "bert": [arguments.squad],
        "feeding": [arguments.squad, arguments.images],
        "endurance": [arguments.squad],
        "endurance-data": [data / "librispeech"],
        "text": [data / "sst2", data / "stsb", data / "ner"],
        "gate": [data / "sst2"],
        "speech": [data / "librispeech"],
        "detection": [data / "coco"],
        "resnet": [arguments.images, *arguments.calibration],
    }.items():
        if suite in suites and (missing := [path for path in paths if not path.exists()]):
            parser.error(f"the {suite} suite needs {missing[0]}; name its data with LOADSTONE_TEST_DATA or the options")
    if "clients" in suites and (lacking := clients.missing()):
        if arguments.suites:
            parser.error(f"the clients suite needs {', '.join(lacking)}")
        print(f"Skipping the clients suite, which needs {', '.join(lacking)}.")
        suites.remove("clients")
    setup = Setup(arguments.rounds, arguments.squad, arguments.images, arguments.calibration, data)
    met = [target for name in suites for target in SUITES[name](setup)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
