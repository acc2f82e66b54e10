"""Times the command line's quickest answers beside importing the libraries that it cannot do without."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from comparison import Setup, alternate, report

TYPO = "model: {kind: bert, name: some/model}\ndataset: squad\nengine: {max_bacth: 8}\n"


def run(setup: Setup) -> list[bool]:
    program = str(Path(sys.executable).with_name("loadstone"))
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "typo.yaml")).write_text(TYPO)
        times = alternate(
            setup.rounds,
            {
                "imports": lambda: _milliseconds([sys.executable, "-c", "import typer, rich.console, pydantic"], ""),
                "help": lambda: _milliseconds([program, "--help"], "Measure:"),
                "typo": lambda: _milliseconds([program, "run", str(config)], "unknown key 'max_bacth'"),
            },
        )
    return [
        report("loadstone --help", "ms", times["help"], times["imports"], most=2),
        report("A config's typo", "ms", times["typo"], times["imports"], most=4),
    ]


def _milliseconds(command: list[str], expected: str) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        ended = subprocess.run(command, capture_output=True, text=True)
        times.append(1000 * (time.perf_counter() - began))
        if expected not in ended.stdout + ended.stderr:
            raise SystemExit(f"{command} said: {ended.stdout}{ended.stderr}")
    return median(times)
