"""Language models in process: their text, their records and their faults."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loadstone
from loadstone.engine.generation import TextStream
from loadstone_suts.llm.synthetic import SyntheticLlm, SyntheticLlmOptions
from support.plugins import Counting
from support.runs import cli, codes, plugin, saved_records

ECHO = SyntheticLlm(SyntheticLlmOptions())
FAST = {"kind": "synthetic-llm", "ttft": "2ms", "tpot": "0.2ms", "slots": 4}
BRIEF = {"Offline": {"min_duration": "0s"}}


@given(st.text("ab é🐈\n", max_size=30), st.lists(st.text("ab 🐈", min_size=1, max_size=3), max_size=3))
def test_the_pieces_join_to_the_text_before_the_first_stop(text, stops):
    stream, pieces = TextStream(ECHO.decode, stops), []
    for token in ECHO.encode(text):
        pieces.append(stream.add(token))
        if stream.stopped:
            break
    # The first stop to be completed ends the reply.
    read = next((text[:end] for end in range(len(text) + 1) if any(stop in text[:end] for stop in stops)), text)
    assert (
        "".join(pieces) + stream.rest()
        == read[: min((read.find(stop) for stop in stops if stop in read), default=None)]
    )


def prompts(*lines, **options):
    Path("p.txt").write_text("\n".join(lines))
    return {"kind": "prompts", "path": "p.txt", "output_tokens": 8, **options}


def test_a_conversation_in_process_has_exact_counts_and_keeps_to_the_slots():
    dataset = {"input_tokens": 20, "output_tokens": 5, "turns": 2, "kind": "synthetic-prompts"}
    (result,) = loadstone.run({"model": FAST, "dataset": dataset, "scenarios": BRIEF}, out="out").results
    records = saved_records()
    assert result.valid and result.tokens.output == 5 * result.counts.ok and result.tokens.cached == 0
    assert set(records["tokens_in"][records["turn"] == 0]) == {20} and records["tokens_in"].max() > 45
    assert (records["first_token"] - records["issued"] - records["queue"]).min() >= 2e6
    starts = records["last_token"] - records["compute"] - records["feed"]
    assert max(((starts <= moment) & (moment < records["last_token"])).sum() for moment in starts) == 4


def test_a_language_model_needs_no_data_set_and_breaks_the_bound_that_it_must():
    model, bounds = FAST | {"tpot": "3ms"}, {"ttft_bound": "10s", "tpot_bound": "1ms"}
    summary = loadstone.sweep({"model": model}, qps=20, requests=5, output_tokens=8, **bounds)
    assert (codes(summary.results[0]), summary.results[0].limit.by) == (["tpot_bound"], "decode")


@pytest.mark.parametrize(
    ("prompt", "words"),
    [("crash one", "cache is corrupt"), ("mute", "no token"), ("words", "one token's id at a time")],
)
def test_a_generation_that_fails_voids_the_run_and_says_why(prompt, words):
    with pytest.raises(loadstone.RunError, match=words):
        loadstone.run({"model": plugin("Counting"), "dataset": prompts(prompt), "scenarios": BRIEF})


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"dataset": {"path": "long.txt", "output_tokens": 8}}, r"long.txt:2 does not fit: 57 input .* context of 64"),
        (
            {"dataset": {"kind": "synthetic-prompts", "input_tokens": 12, "output_tokens": 12, "turns": 3}},
            "dataset.turns",
        ),
        ({"dataset": {"path": "tools.jsonl"}}, "tools.jsonl.* do not take `tools`"),
        ({"dataset": "synthetic"}, "takes prompts"),
        ({"engine": {"max_batch": 4}}, "engine.max_batch does not apply"),
        ({"nodes": {"body": {"stop": "one"}}}, "nodes.body goes to a server"),
        ({"model": plugin("Counting", slots=0)}, "has 0 slots"),
    ],
)
def test_what_the_model_cannot_take_is_refused_before_timing(sections, words):
    Path("long.txt").write_text("one\n" + "two " * 57)
    tools = [{"name": "add"}]
    Path("tools.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "one"}], "tools": tools}))
    with pytest.raises(loadstone.InputError, match=words):
        loadstone.run({"model": plugin("Counting"), "dataset": prompts("one")} | sections, out="out")
    assert not Path("out").exists()


def test_of_a_trace_only_the_requests_that_are_the_longest_so_far_are_tokenized_beforehand():
    class Tallied(Counting):
        def encode_chat(self, messages):
            with Path("tally.txt").open("a") as tally:
                print(len(messages[0]["content"].split()), file=tally)
            return super().encode_chat(messages)

    lengths = [(10, 8), (9, 8), (20, 8), (10, 8), (20, 8), (5, 40), (30, 8), (9, 56)]
    rows = [json.dumps({"input_length": prompt, "output_length": reply}) for prompt, reply in lengths]
    Path("trace.jsonl").write_text("\n".join(rows))
    with pytest.raises(loadstone.InputError, match=r"trace.jsonl:8 does not fit: 9 input"):
        loadstone.run({"model": Tallied, "dataset": {"kind": "prompts", "path": "trace.jsonl"}})
    # The first is the word that measures the chat template.
    assert Path("tally.txt").read_text().split() == ["1", "10", "20", "5", "9"]


def test_the_accuracy_log_holds_ids_and_no_length_is_forced():
    dataset = prompts("one two", "three " * 20)
    assert loadstone.run({"model": plugin("Counting"), "dataset": dataset}, mode="accuracy", out="out").valid
    logged = json.loads(Path("out/Offline/accuracy/mlperf_log_accuracy.json").read_text())
    ids = {entry["qsl_idx"]: np.frombuffer(bytes.fromhex(entry["data"]), "<i4").tolist() for entry in logged}
    assert ids == {0: [6, 7, 2], 1: [8] * 8}
    assert set(saved_records(mode="accuracy")["asked_out"]) == {-1}


@pytest.mark.parametrize("command", [loadstone.tune, loadstone.profile])
def test_commands_that_cannot_work_on_a_language_model_say_so(command):
    with pytest.raises(loadstone.InputError, match="language model"):
        command("synthetic-llm")


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("nodes", [[], ["--set", "nodes.local=1"]], ids=["in process", "on a node"])
def test_the_preset_measures_its_known_times(nodes):
    assert cli("run", "synthetic-llm", "--out", "out", *nodes).returncode == 0
    offline, server = (
        json.loads(Path("out", name, "performance/result.json").read_text()) for name in ("Offline", "Server")
    )
    assert offline["tokens"]["output_per_second"] == pytest.approx(16 * 16 / 0.05, rel=0.1)
    assert 20 < server["ttft_ms"]["p50"] < 24 and server["tpot_ms"]["p50"] == pytest.approx(2, rel=0.05)
