"""MLPerf's language benchmarks in `rules`, `audit`, `submit` and `check`."""

import json
import shutil
from pathlib import Path

import mlperf_loadgen as loadgen
import numpy as np
import pytest

import loadstone
from loadstone.analysis.token_consistency import check_tokens
from loadstone.analysis.verdict import range_reasons
from loadstone.config.enforcement import required_ranges
from loadstone.config.loading import Flags, load_run_config
from loadstone.rules.benchmarks import BENCHMARKS
from loadstone.rules.requirements import INTERACTIVE
from loadstone_suts.llm.synthetic import SyntheticLlm, SyntheticLlmOptions
from support.runs import codes, loadgen_log, plugin, saved_records
from support.streams import DONE, event, finish, llm_server, usage

FAST = {"kind": "synthetic-llm", "ttft": "1ms", "tpot": "0.1ms", "slots": 4}
BRIEF = {"duration": "0s", "scenarios": ["SingleStream"]}


def summaries(**sections):
    rows = [{"article": f"News of day {day}.", "highlights": f"A summary of day {day}."} for day in range(7)]
    (path := Path("news.json")).write_text(json.dumps(rows))
    return {"model": FAST, "dataset": {"kind": "summaries", "path": str(path), "output_tokens": 12}, **sections}


def server_of(round_name="v6.1", **rules):
    config = summaries(rules={"round": round_name, **rules}, scenarios={"Server": {}})
    return load_run_config(config, Flags()).config


@pytest.mark.parametrize(
    ("benchmark", "interactive"),
    [(row.name, scenario == INTERACTIVE) for row in BENCHMARKS.values() for scenario in row.token_bounds or ()],
)
def test_the_token_bounds_are_those_built_into_loadgen(benchmark, interactive):
    server = server_of("v6.0", benchmark=benchmark, interactive=interactive).scenarios.Server
    theirs = loadgen.TestSettings()
    assert theirs.FromConfig("", BENCHMARKS[benchmark].name_in_conf(interactive), "Server", 0) == 0
    assert [server.ttft_bound * 1e9, server.tpot_bound * 1e9] == pytest.approx(
        [theirs.ttft_latency, theirs.tpot_latency]
    )
    assert server.latency_bound is None and server.performance_samples == theirs.performance_sample_count_override


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({}, "llama3.1-8b-edge has no Server scenario"),
        ({"benchmark": "mixtral-8x7b"}, "last run in v6.0"),
        ({"round_name": "v5.1", "benchmark": "deepseek-r1", "interactive": True}, "no such variant"),
    ],
)
def test_what_a_round_does_not_have_is_refused(rules, words):
    with pytest.raises(loadstone.InputError, match=words):
        server_of(**rules)


def test_the_closed_division_holds_the_length_of_the_replies_from_both_sides():
    config = server_of(benchmark="llama3.1-8b", division="closed")
    assert config.accuracy["rouge1"] == pytest.approx(0.99 * 38.7792) and "gen_len" not in config.accuracy
    faults = [
        len(list(range_reasons({"gen_len": share * 8167644}, required_ranges(config)))) for share in (0.89, 1, 1.11)
    ]
    assert faults == [1, 0, 1]


def logged(*replies):
    def spelt(ids):
        return np.array(ids, "<i4").tobytes().hex()

    entries = [
        json.dumps({"data": spelt(ids), "token_data": spelt(first), "token_count": count})
        for ids, first, count in replies
    ]
    Path("mlperf_log_accuracy.json").write_text("[\n" + ",\n".join(entries) + "\n]\n")
    return [reason.code for reason in check_tokens(Path(), {9}, timed_first_tokens=True).reasons()]


def test_the_checks_of_test06():
    assert logged(([5, 6, 9], [5], 3), ([2, 2], [2, 2], 2)) == []
    assert logged(([5, 6, 9], [6], 3)) == logged(([5, 6, 9], [], 3)) == ["test06_first_token"]
    assert logged(([5, 9, 9], [5], 3)) == ["test06_end_token"]
    assert logged(([5, 6, 9], [5], 4)) == ["test06_length"]
    assert logged() == ["test06_empty"]


@pytest.mark.parametrize(("ends", "expected"), [(1, []), (2, ["test06_end_token"]), (0, ["test06_length"])])
def test_audit_runs_test06_on_a_language_model(ends, expected):
    Path("p.txt").write_text("one two\nthree\n")
    summary = loadstone.audit(
        {"model": plugin("Counting", ends=ends, context=999), "dataset": {"path": "p.txt"}}, **BRIEF
    )
    audited = summary.results[-1]
    assert (audited.purpose, audited.audit["sampled"], codes(audited)) == ("TEST06", 100, expected)


def test_a_server_without_token_ids_is_told_what_that_rules_out_before_the_run():
    with llm_server() as server:
        config = summaries(nodes={"urls": server.chat}, submission={"rehearsal": True})
        del config["model"]
        for command in (loadstone.audit, loadstone.submit):
            with pytest.raises(loadstone.InputError, match="gives no token ids"):
                command(config, **BRIEF)
        assert len(server.bodies) <= 4
        (result,) = loadstone.run(config | {"rules": "v6.1"}, mode="accuracy", **BRIEF).results
    assert result.valid and any("rules out" in warning for warning in result.warnings)


@pytest.mark.full
def test_runs_on_a_node_are_resumed_only_for_the_same_request():
    def length(**nodes):
        config = summaries(nodes={"local": 1, **nodes})
        return (
            loadstone.submit(
                config, rehearsal=True, duration="0s", scenarios=["Offline"], out="out", tree=f"tree{len(nodes)}"
            )
            .results[0]
            .accuracy["gen_len"]
        )

    assert length() > length(body={"stop": "summ"})


@pytest.mark.full
def test_another_makers_server_goes_from_its_url_to_a_tree():
    tokenizer = SyntheticLlm(SyntheticLlmOptions()).describe().load_tokenizer()
    tokenizer.save("tokenizer.json")

    def as_vllm(body):
        ids = tokenizer.encode("A summary").ids
        for token in ids:
            given = {"token_ids": [token]} if body.get("return_token_ids") else {}
            yield event({"choices": [{"delta": {"content": tokenizer.decode([token])}, **given}]})
        yield finish("stop") + usage(body, len(ids)) + DONE

    with llm_server(as_vllm) as server:
        dataset = summaries()["dataset"] | {"tokenizer": "tokenizer.json"}
        summary = loadstone.submit({"dataset": dataset}, nodes=[server.chat], rehearsal=True, **BRIEF)
    # Such a server does not describe its machine.
    assert {finding["code"] for finding in summary.findings} == {"rehearsal", "too_short", "sample_count", "system"}
    # Two words of the reference's five.
    assert summary.results[0].accuracy["rouge1"] == pytest.approx(100 * 4 / 7)


def test_a_server_whose_count_is_not_that_of_its_ids_fails():
    def inflated(body):
        yield (
            event({"choices": [{"delta": {"content": "a b"}, "token_ids": [7, 8]}]}) + finish() + usage(body, 9) + DONE
        )

    with llm_server(inflated) as server, pytest.raises(loadstone.RunError, match="counted 9 output tokens"):
        loadstone.run(nodes=[server.chat])


@pytest.mark.full
@pytest.mark.alone
def test_a_closed_interactive_rehearsal_lacks_only_length_and_accuracy():
    config = summaries(
        rules={"round": "v6.1", "benchmark": "llama3.1-8b", "division": "closed", "interactive": True},
        submission={"category": "datacenter", "rehearsal": True},
        scenarios={"Server": {"qps": 300}},
    )
    summary = loadstone.submit(config, duration="300ms", tree="tree", out="out")
    assert summary.valid
    assert {finding["code"] for finding in summary.findings} == {"rehearsal", "too_short", "sample_count", "accuracy"}
    (interactive,) = Path("tree").glob("closed/*/results/*/llama3.1-8b/Interactive")
    assert "llama3_1-8b-interactive.Server.tpot_latency = 30\n" in (interactive / "user.conf").read_text()
    assert "First token check pass: True" in (interactive / "TEST06/verify_accuracy.txt").read_text()


def test_an_open_rehearsal_is_scored_in_tokens_over_whole_passes():
    summary = loadstone.submit(summaries(), rehearsal=True, duration="100ms", tree="tree", out="out")
    assert {finding["code"] for finding in summary.findings} == {"rehearsal", "too_short", "sample_count"}
    offline, single = (result for result in summary.results if result.mode == "performance")
    assert (offline.score.unit, offline.score.value) == ("tokens/s", pytest.approx(12 * offline.throughput, rel=0.1))
    assert single.score.value == loadgen_log("SingleStream")["result_90.00_percentile_latency_ns"] / 1e6 > 2
    for scenario in ("Offline", "SingleStream"):
        assert len(set(np.bincount(saved_records(scenario)["index"]))) == 1

    # The same tree, as v5.1 lays it out.
    (submitter,) = Path("tree/open").iterdir()
    (submitter / "src").rename(submitter / "code")
    for result in submitter.glob("results/*/*/*"):
        (moved := submitter / "measurements" / result.relative_to(submitter / "results")).mkdir(parents=True)
        for name in ("README.md", "user.conf"):
            shutil.move(result / name, moved)
        (result / "measurements.json").rename(moved / "system.json")
    found = {finding["code"] for finding in loadstone.check("tree", round="v5.1").findings}
    assert found == {"rehearsal", "too_short", "sample_count", "seeds"}
