"""Lists MLPerf Inference's rounds. A new round is one row of `_ROWS`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Seeds:
    """Holds LoadGen's random seeds, under the names of its settings."""

    qsl_rng_seed: int
    sample_index_rng_seed: int
    schedule_rng_seed: int


@dataclass(frozen=True, kw_only=True)
class Round:
    name: str
    seeds: Seeds
    # Whether MLCommons' endpoints client may stand in for LoadGen, in the benchmarks that allow it.
    allows_endpoints: bool
    # Whether a tree has `code` for `src`, and keeps `measurements` and `compliance` apart from `results`.
    old_layout: bool = False


# The newest round comes first. It has every benchmark whose own row names no earlier `last_round`.
_ROWS = (
    Round(
        name="v6.1",
        seeds=Seeds(
            qsl_rng_seed=2085463073848966840,
            sample_index_rng_seed=2747215439041700203,
            schedule_rng_seed=16159082839903944936,
        ),
        allows_endpoints=True,
    ),
    Round(
        name="v6.0",
        seeds=Seeds(
            qsl_rng_seed=2465351861681999779,
            sample_index_rng_seed=14276810075590677512,
            schedule_rng_seed=3936089224930324775,
        ),
        allows_endpoints=False,
    ),
    Round(
        name="v5.1",
        seeds=Seeds(
            qsl_rng_seed=1780908523862526354,
            sample_index_rng_seed=14771362308971278857,
            schedule_rng_seed=18209322760996052031,
        ),
        allows_endpoints=False,
        old_layout=True,
    ),
)
# `check` recognises these rounds by their qsl_rng_seed, but does not know their rules.
_UNSUPPORTED_ROUNDS = {"v5.0": 6023615788873153749}

ROUNDS = {row.name: row for row in _ROWS}
SEEDS = {row.name: row.seeds for row in _ROWS}
LATEST_ROUND = _ROWS[0].name


def round_name(written: object) -> str:
    """Spell a round as MLCommons does, so that `6.1` and `V6.1` both give `v6.1`."""
    return f"v{str(written).lower().removeprefix('v')}"


def round_number(name: str) -> tuple[int, ...]:
    """Turn a round's name into numbers that sort by age."""
    return tuple(int(part) for part in name.removeprefix("v").split("."))


def round_with_seed(qsl_rng_seed: object) -> str | None:
    """Name the round that has this seed, whether it is supported or not."""
    known = {row.name: row.seeds.qsl_rng_seed for row in _ROWS} | _UNSUPPORTED_ROUNDS
    return next((name for name, seed in known.items() if seed == qsl_rng_seed), None)
