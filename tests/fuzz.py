"""Runs one of `support.fuzz_targets` under Atheris, which steers by coverage. `scripts/fuzz` starts this."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["loadstone"]):
    from support.fuzz_targets import TARGETS

name, seconds = sys.argv[1:]
target, seeds = TARGETS[name]
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=10", "-rss_limit_mb=2048"]
    atheris.Setup([name, corpus, *limits, f"-artifact_prefix={name}-", "-print_final_stats=1"], target)
    atheris.Fuzz()
