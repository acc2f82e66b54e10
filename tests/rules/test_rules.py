from pathlib import Path

import mlperf_loadgen as loadgen
import pytest

import loadstone
from loadstone.config.loading import Flags, load_run_config
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.rounds import SEEDS
from support.runs import loadgen_log, synthetic


def load(rules, scenarios, user_conf=None, flags=None, **sections):
    if user_conf:
        Path("user.conf").write_text(user_conf)
    config = {"dataset": "squad", "model": "synthetic", "rules": rules, "scenarios": scenarios, **sections}
    return load_run_config(config, Flags(user_conf=user_conf and "user.conf", **flags or {}))


def loadgens_own(model, scenario, path=None):
    settings = loadgen.TestSettings()
    assert settings.FromConfig("", model, scenario, 0) == 0
    assert not path or settings.FromConfig(path, model, scenario, 2) == 0
    return settings


@pytest.mark.parametrize("benchmark", ["bert-99", "bert-99.9", "resnet"])
def test_the_rules_agree_with_the_conf_built_into_loadgen(benchmark):
    scenarios = load({"round": "v6.1", "benchmark": benchmark}, ["Offline", "Server", "MultiStream"]).config.scenarios
    offline, server = (loadgens_own(BENCHMARKS[benchmark].conf_name, name) for name in ("Offline", "Server"))
    assert scenarios.Offline.min_duration * 1000 == offline.min_duration_ms
    assert scenarios.Offline.min_queries == offline.min_query_count
    assert scenarios.Offline.performance_samples == offline.performance_sample_count_override
    assert round(scenarios.Server.latency_bound * 1e9) == server.server_target_latency_ns
    assert scenarios.Server.percentile / 100 == server.server_target_latency_percentile
    assert vars(SEEDS["v6.1"]) == {seed: getattr(server, seed) for seed in vars(SEEDS["v6.1"])}


@pytest.mark.parametrize(
    "row", [row for row in BENCHMARKS.values() if row.token_bounds is None], ids=lambda row: row.name
)
def test_each_benchmarks_way_of_drawing_agrees_with_the_conf_built_into_loadgen(row):
    theirs = loadgens_own(row.conf_name, "Offline")
    assert (row.whole_passes, row.counts_tokens) == (theirs.sample_concatenate_permutation, theirs.use_token_latencies)
    offline = load({"round": "v6.0", "benchmark": row.name}, ["Offline"]).config.scenarios.Offline
    assert offline.performance_samples == (theirs.performance_sample_count_override or row.samples)
    assert offline.min_queries >= theirs.min_query_count


@pytest.mark.parametrize(
    ("rules", "scenario", "words"),
    [
        ({"round": "v6.1", "benchmark": "whisper"}, "SingleStream", "whisper has no SingleStream"),
        ({"round": "v6.1", "benchmark": "yolo-99"}, "Server", "yolo-99 has no Server"),
        ({"round": "v5.1", "benchmark": "yolo-99"}, "Offline", "first run in v6.0"),
        ({"round": "v6.0", "benchmark": "dlrm-v2-99", "division": "closed"}, "Offline", "cannot be run closed"),
    ],
)
def test_what_a_benchmark_does_not_have_is_refused(rules, scenario, words):
    with pytest.raises(loadstone.InputError, match=words):
        load(rules, [scenario])


def test_a_rounds_seeds_reach_loadgen():
    config = synthetic("0ms", rules={"round": "v6.0", "benchmark": "bert-99"}, scenarios=["Offline"], mode="accuracy")
    assert loadstone.run(config, overrides={"dataset.count": 10833}, out="out").valid
    log = loadgen_log(mode="accuracy")
    assert (log["effective_qsl_rng_seed"], log["effective_min_duration_ms"]) == (2465351861681999779, 600_000)


CLOSED = {"round": "v6.1", "division": "closed"}


@pytest.mark.parametrize(
    ("rules", "scenarios", "expected"),
    [
        ("v6.1", {"Offline": {"min_duration": "10s"}}, "need at least 600s, not 10s"),
        ("v6.1", {"Offline": {"min_queries": 100}}, "need at least 10833, not 100"),
        ("v6.0", {"SingleStream": {"percentile": 95}}, "need exactly 90, not 95"),
        ("v6.0", {"MultiStream": {"samples_per_query": 4}}, "need exactly 8, not 4"),
        ({"round": "v6.1", "benchmark": "resnet"}, {"Server": {"latency_bound": "1s"}}, "at most 15ms, not 1s"),
        (CLOSED, ["Server"], "closed bert-99 has only SingleStream and Offline"),
        ("v5.0", ["Offline"], "It should be 'v6.1', 'v6.0' or 'v5.1'"),
        ({"round": "v6.1", "benchmark": "bert"}, ["Offline"], "Did you mean 'bert-99'"),
    ],
)
def test_contradictions_are_refused(rules, scenarios, expected):
    with pytest.raises(loadstone.InputError, match=expected):
        load(rules, scenarios)


def test_floors_apply_only_in_closed():
    assert load("v6.1", ["Offline"]).config.accuracy == {}
    assert load(CLOSED, ["Offline"]).config.accuracy == {"f1": 89.96526}
    with pytest.raises(loadstone.InputError, match=r"at least 89\.96526, not 80"):
        load(CLOSED, ["Offline"], accuracy={"f1": 80})


def test_a_partial_data_set_is_refused():
    with pytest.raises(loadstone.InputError, match="10,833 samples, but this one has 50"):
        loadstone.run(synthetic(rules={"round": "v6.1", "benchmark": "bert-99"}, scenarios=["Offline"]))


USER_CONF = """\
# tuned on Monday
*.*.min_duration = 1000
bert.*.min_duration = 2000
*.Server.min_duration = 3000
bert.Server.target_qps = 12.5
*.Server.target_qps = 99
*.Server.target_latency = 250
*.Offline.target_qps = 40
*.MultiStream.target_latency = 2.5
*.MultiStream.samples_per_query = 4
"""


def test_a_user_conf_means_what_it_means_to_loadgen():
    loaded = load(None, ["Offline", "Server", "MultiStream"], USER_CONF)
    ours = loaded.config.scenarios
    theirs = {scenario.name: loadgens_own("bert", scenario.name, "user.conf") for scenario in ours.chosen()}
    assert [scenario.min_duration * 1000 for scenario in ours.chosen()] == [s.min_duration_ms for s in theirs.values()]
    assert ours.Server.qps == theirs["Server"].server_target_qps == 12.5
    assert ours.Server.latency_bound * 1e9 == theirs["Server"].server_target_latency_ns
    assert ours.Offline.expected_qps == theirs["Offline"].offline_expected_qps
    assert ours.MultiStream.expected_latency * 1e9 == theirs["MultiStream"].multi_stream_expected_latency_ns
    assert ours.MultiStream.samples_per_query == 4
    assert loaded.warnings == []


def test_flags_beat_a_user_conf_and_it_beats_the_file():
    server = load(None, {"Server": {"qps": 1, "latency_bound": "1s"}}, USER_CONF, {"qps": 5}).config.scenarios.Server
    assert (server.qps, server.latency_bound) == (5, 0.25)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("*.Server.target_qps=5", "a space on both sides"),
        ("*.server.target_qps = 5", "Did you mean 'Server'?"),
        ("*.Server.target_qsp = 5", "Did you mean 'target_qps'?"),
        ("bert-99.9.Server.target_qps = 5", "name for this model is 'bert'"),
        ("*.*.qsl_rng_seed = 5", "ignores seeds"),
    ],
)
def test_lines_that_loadgen_drops_silently_are_reported(line, expected):
    loaded = load(None, ["Server"], f"\n{line}\n")
    (warning,) = loaded.warnings
    assert "user.conf:2" in warning and expected in warning
    assert loaded.config.scenarios.Server.qps is None
    dropped = loadgens_own("bert", "Server", "user.conf")
    assert (dropped.server_target_qps, dropped.qsl_rng_seed) == (1, SEEDS["v6.1"].qsl_rng_seed)


@pytest.mark.parametrize("line", ["*.*.min_duration = 6e5", "*.*.min_query_count = 010", "*.*.target_latency = 2.9"])
def test_numbers_that_loadgen_misreads_are_refused(line):
    with pytest.raises(loadstone.InputError, match=r"user\.conf:1: LoadGen would misread"):
        load(None, ["Server"], line)


def test_other_benchmarks_lines_get_one_warning_between_them():
    shared = "gptj.Server.target_qps = 1\nyolo.Interactive.ttft_latency = 2\nrgat.*.min_duration=3\n"
    loaded = load(None, ["Server"], f"{shared}BERT.Server.target_qps = 4\nbert.Server.target_qps = 5\n")
    others, misspelt = loaded.warnings
    assert "user.conf:1" in others and "2 more" in others
    assert "user.conf:4" in misspelt and "name for this model is 'bert'" in misspelt
    assert loaded.config.scenarios.Server.qps == 5
