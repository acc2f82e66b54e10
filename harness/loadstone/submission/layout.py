"""Names the parts of a tree that both its writer and its checker use, and tells which round a tree is of."""

from collections import Counter
from pathlib import Path

from loadstone.rules.rounds import LATEST_ROUND, Round, round_with_seed
from loadstone.trial.loadgen_logs import DETAIL_LOG, DetailLog, read_detail_log

REHEARSAL_MARK = "NOT_SUBMITTABLE.md"
MODEL_MAPPING = "model_mapping.json"
# MLCommons' checker ignores these wherever it lists a folder.
IGNORED_FILES = {"mlperf_log_trace.json", "results.json", ".gitkeep"}
_SEED_KEY = "effective_qsl_rng_seed"


def part_of(result: Path, part: str, chosen_round: Round) -> Path:
    """Find the folder of a result's `measurements` or its `compliance` tests."""
    if not chosen_round.old_layout:
        return result
    results = result.parents[2]
    return results.with_name(part) / result.relative_to(results)


def measurements_file(result: Path, chosen_round: Round) -> Path:
    if not chosen_round.old_layout:
        return result / "measurements.json"
    folder, system = part_of(result, "measurements", chosen_round), result.parents[1].name
    named = (file for file in sorted(folder.glob("*.json")) if file.name.startswith(system))
    return next(named, folder / f"{system}.json")


def performance_logs(tree: Path) -> list[Path]:
    """Find the detail log of each result's performance run."""
    return list(tree.glob(f"*/*/results/*/*/*/performance/run_1/{DETAIL_LOG}"))


def round_of(log: DetailLog) -> str | None:
    return round_with_seed(log.values.get(_SEED_KEY))


def detect_round(tree: Path) -> str | None:
    """Name the round whose seeds most runs have, or return None if their seeds are of no known round."""
    logs = (read_detail_log(file.parent) for file in sorted(performance_logs(tree)) if file.is_file())
    votes = Counter(round_of(log) for log in logs if _SEED_KEY in log.values)
    if not votes:
        return LATEST_ROUND
    return next((name for name, _ in votes.most_common() if name), None)
