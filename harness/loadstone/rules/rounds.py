"""Lists MLPerf Inference's rounds."""

from dataclasses import dataclass

MIN_DURATION = 600.0
SAMPLES_PER_QUERY = 8
PERCENTILES = {"SingleStream": 90, "MultiStream": 99, "Server": 99}


@dataclass(frozen=True)
class Seeds:
    qsl_rng_seed: int
    sample_index_rng_seed: int
    schedule_rng_seed: int


SEEDS = {
    "v6.1": Seeds(2085463073848966840, 2747215439041700203, 16159082839903944936),
    "v6.0": Seeds(2465351861681999779, 14276810075590677512, 3936089224930324775),
}
LATEST_ROUND = "v6.1"
# The qsl_rng_seed of rounds that are recognised, but not supported.
PAST_ROUNDS = {"v5.1": 1780908523862526354, "v5.0": 6023615788873153749}
