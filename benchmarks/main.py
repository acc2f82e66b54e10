"""Runs each suite's contenders in alternating rounds and reports their ratios."""

import argparse
import os
import sys
from pathlib import Path

import bert
import network
import overhead
from comparison import Setup

SUITES = {"overhead": overhead.run, "network": network.run, "bert": bert.run}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--squad", type=Path, help="dev-v1.1.json, which `loadstone data squad` downloads")
    arguments = parser.parse_args()
    suites = arguments.suites or list(SUITES)
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite {min(unknown)}; choose from {', '.join(SUITES)}")
    test_data = os.environ.get("LOADSTONE_TEST_DATA")
    squad = arguments.squad or Path((test_data and f"{test_data}/squad") or ".", "dev-v1.1.json")
    if "bert" in suites and not squad.is_file():
        parser.error(f"{squad} is missing; run `scripts/run data squad`, or name the file with --squad")
    met = [target for name in suites for target in SUITES[name](Setup(arguments.rounds, squad.absolute()))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
