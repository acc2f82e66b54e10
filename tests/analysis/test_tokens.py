"""A language model's figures, warnings and limits, from records whose truth is plain."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from loadstone.analysis.bounds import misses_unloaded
from loadstone.analysis.conditions import Remedies, performance_reasons
from loadstone.analysis.token_limits import busy_phase
from loadstone.analysis.token_phases import others_prefill
from loadstone.analysis.verdict import Evidence, Expectations, judge
from loadstone.dispatch.windows import find_stream_window
from loadstone.rules.rounds import LATEST_ROUND, SEEDS
from loadstone.rules.scenarios import SERVER, SWEEP
from loadstone.sdk.bound import Bound
from loadstone.trial.dispatch_settings import (
    DispatchSettings,
    NodeSettings,
    RequestSettings,
    Window,
    WindowOrigin,
)
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.trial.records import ROW
from loadstone.trial.result import ServerMetrics
from loadstone.trial.spec import Pacing, Trial
from loadstone.trial.token_rows import TOKEN_ROW
from support.runs import codes
from truth_llm_systems import LLM_SYSTEMS, poisson, simulate

COUNT = 1000
TTFT, TPOT, LATENCY = Bound("ttft", 99, 0.1), Bound("tpot", 99, 0.02), Bound("latency", 99, 0.1)
WINDOW = Window(64, WindowOrigin.LOAD)
NODE = NodeSettings("node", "http://node", WINDOW, WINDOW, 1, 0.1, 100, None)
TARGET = DispatchSettings(
    "openai-chat", "round-robin", 30, (NODE,), RequestSettings(), generation=GenerationSettings("m", True, True, 20, 11)
)


def records(ttft_ms=50, tpot_ms=10, gap_s=1, **changes):
    """A request a second, of 100 tokens and a template of 20, and 11 tokens back in 6 chunks."""
    due = (np.arange(COUNT) * gap_s * 10**9).astype(int)
    first = due + np.multiply(ttft_ms, 10**6).astype(int)
    last = first + 10 * np.multiply(tpot_ms, 10**6).astype(int)
    values = dict.fromkeys((*ROW.names, *TOKEN_ROW.names), UNKNOWN)
    values |= {
        "scheduled": due,
        "issued": due,
        "sent": due,
        "first_token": first,
        "last_token": last,
        "done": last + 10**6,
    }
    values |= {"status": 0, "node": 0, "retries": 0, "items": 1, "turn": 0, "index": np.arange(COUNT), "chunks": 6}
    values |= {"asked_in": 100, "tokens_in": 120, "asked_out": 11, "tokens_out": 11, "shared_in": 0, "counter": 0}
    values |= {"tokens_unseen": 0, "text_bytes": 44}
    return {name: np.broadcast_to(value, COUNT).copy() for name, value in (values | changes).items()}


def judged(columns, *bounds, metrics=()):
    trial = Trial(SWEEP, "performance", TARGET, SEEDS[LATEST_ROUND], 1, 1, qps=1, bounds=bounds, pacing=Pacing())
    return judge(Evidence(trial, Expectations(), {}, server_metrics=list(metrics)), columns)


def every(nth, value, usual):
    return np.where(np.arange(COUNT) % nth == nth - 1, value, usual)


def test_the_figures_count_tokens_and_not_chunks():
    result = judged(records(), TTFT, TPOT)
    assert (result.valid, result.warnings, result.goodput) == (True, [], 1)
    assert (result.ttft_ms["p99"], result.tpot_ms["p50"]) == (50, 10)
    assert dict(result.tokens) == {
        **{"input": 120_000, "output": 11_000, "cached": None, "output_per_second": 11},
        **{"output_per_second_per_user": 100, "per_chunk": 11 / 6, "source": "server"},
    }


def test_failures_add_no_tokens_and_misses_no_goodput():
    result = judged(records(every(4, 500, 50), status=np.where(np.arange(COUNT) < 200, Status.BAD_REPLY, 0)), TTFT)
    assert (result.tokens.output, result.throughput, result.goodput) == (8800, 0.8, pytest.approx(0.6))


def test_reasoning_that_was_never_streamed_is_no_part_of_tpot():
    result = judged(records(tpot_ms=30, tokens_out=41, asked_out=41, tokens_unseen=30), TPOT)
    assert (result.tpot_ms["p50"], result.tokens.output, codes(result)) == (30, 41_000, ["tpot_bound"])


def test_a_trial_that_is_mostly_its_ending_says_so():
    assert "only finishing" in " ".join(judged(records(tpot_ms=500, gap_s=0.01)).warnings)


def test_a_reply_of_one_token_has_no_tpot():
    assert judged(records(tpot_ms=every(2, 0, 10), tokens_out=every(2, 1, 11))).tpot_ms["mean"] == 10


@pytest.mark.parametrize(
    ("columns", "fix"),
    [
        (records(tokens_out=every(500, UNKNOWN, 11)), "dataset.tokenizer"),
        (records(tpot_ms=0, tokens_out=1), "dataset.output_tokens"),
        (records(tpot_ms=0), "buffers"),
        (records(tokens_out=50), "reasoning"),
    ],
)
def test_a_tpot_that_was_not_measured_meets_no_bound(columns, fix):
    result = judged(columns, TPOT)
    assert (codes(result), result.goodput) == (["tpot_unknown"], None) and fix in result.reasons[0].fix


@pytest.mark.parametrize(
    ("columns", "code", "by"),
    [
        (records(every(10, 120, 90)), "ttft_bound", "queue"),
        (records(every(10, 500, 50), tokens_in=every(10, 1200, 120)), "ttft_bound", "prefill"),
        (records(150), "ttft_bound", "prefill"),
        (records(tpot_ms=30), "tpot_bound", "decode"),
    ],
)
def test_the_verdict_names_the_bound_and_its_cause(columns, code, by):
    result = judged(columns, TTFT, TPOT)
    assert (codes(result), result.limit.by) == ([code], by)


def simulated(system, load):
    """The records of a simulated server at this share of its capacity, with a millisecond of noise, and its truth."""
    arrivals, noise = poisson(load * system.capacity, COUNT), np.random.default_rng(0).exponential(0.001, (2, COUNT))
    phases = simulate(system, arrivals)
    first = arrivals + phases.queue + phases.prefill
    due, first, last = (np.array([arrivals, first + noise[0], first + phases.decode + noise[1]]) * 1e9).astype(int)
    times = {"scheduled": due, "issued": due, "sent": due, "first_token": first, "last_token": last, "done": last}
    return records(chunks=system.decode_steps + 1, **times), phases


@pytest.mark.parametrize("system", LLM_SYSTEMS.values(), ids=LLM_SYSTEMS)
def test_the_time_that_others_prefill_takes_from_decoding_is_found(system):
    for load in (0.2, 0.9, 1.05):
        columns, truth = simulated(system, load)
        stalled = others_prefill(columns).while_decoding.sum() / 1e9
        assert abs(stalled - truth.stalled.sum()) < 0.12 * truth.decode.sum()
    turn = system.full_turn
    assert busy_phase(simulated(system, 100)[0], None).by == max(turn, key=turn.get)


@pytest.mark.parametrize("system", LLM_SYSTEMS.values(), ids=LLM_SYSTEMS)
@pytest.mark.parametrize("load", [0.9, 1.05, 1.5])
def test_prompts_that_are_read_in_one_batch_are_prefill_and_no_queue(system, load):
    columns, truth = simulated(system, load)
    share = truth.queue.sum() / (truth.queue + truth.prefill + truth.decode).sum()
    assert judged(columns).limit.shares["queue"] == pytest.approx(share, abs=0.07)


def test_a_tpot_that_prefill_broke_is_put_down_to_it():
    assert judged(simulated(LLM_SYSTEMS["prefill in every step"], 1.05)[0], TPOT).limit.by == "prefill"


@pytest.mark.parametrize(("slots", "step_per_request"), [(1, 0), (6, 0), (64, 0), (384, 0.00003), (384, 0.0003)])
def test_the_window_lets_a_batching_server_reach_its_capacity(slots, step_per_request):
    system = replace(LLM_SYSTEMS["64 slots"], slots=slots, step_per_request=step_per_request, prefill=0.00004)

    def send_burst(count):
        phases = simulate(system, np.zeros(count))
        return phases.queue + phases.prefill + phases.decode

    node = replace(NODE, round_trip=send_burst(1)[0], ceiling=Window(16384, WindowOrigin.MOST))
    window, _ = find_stream_window(node, send_burst)
    assert (
        replace(system, slots=min(slots, window.size)).capacity > 0.99 * system.capacity and window.size <= 12 * slots
    )


def test_slow_decoding_is_hopeless_only_for_requests_that_ran_alone():
    assert misses_unloaded([TPOT], records(tpot_ms=30))
    assert not misses_unloaded([TPOT, LATENCY], records(tpot_ms=30, gap_s=0.1))


@pytest.mark.parametrize(("bounds", "expected"), [((TTFT,), []), ((LATENCY, TTFT), ["latency_bound"])])
def test_loadgen_ignores_the_latency_when_it_times_tokens_and_we_do_not(bounds, expected):
    passed = {"result_validity": "VALID", "result_perf_constraints_met": True, "early_stopping_met": True}
    log = SimpleNamespace(values=passed | {"result_query_count": COUNT, "result_overlatency_query_count": COUNT})
    trial = Trial(SERVER, "performance", TARGET, SEEDS[LATEST_ROUND], 1, 1, qps=1, bounds=bounds, percentile=99)
    reasons = performance_reasons(trial, log, records(), None, Remedies(SERVER, {}))
    assert [reason.code for reason in reasons] == expected


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"tokens_out": every(4, 3, 11)}, "250 of 1,000 replies did not have the length"),
        ({"tokens_out": 3, "asked_out": UNKNOWN}, None),
        ({"tokens_in": 140}, "counted 120 input tokens on average, not 100"),
        ({"tokens_cached": 20}, None),
        ({"tokens_cached": 84, "shared_in": 64}, None),
        ({"tokens_cached": 110, "turn": 1}, None),
        ({"tokens_cached": every(2, 120, UNKNOWN)}, "50% of the input tokens were hits"),
        ({"index": np.arange(COUNT) % 100}, None),
        ({"index": np.arange(COUNT) % 100, "asked_in": UNKNOWN}, "900 of 1,000 requests repeated"),
        ({"text_bytes": 15}, "reasoning that it does not stream"),
        ({"text_bytes": 11, "chunks": 11}, None),
        ({"tokens_out": UNKNOWN}, "A chunk is not a token"),
    ],
)
def test_what_was_not_asked_for_gets_a_warning(changes, warning):
    warnings = judged(records(**changes)).warnings
    assert [warning in text for text in warnings] == [True] if warning else warnings == []


@pytest.mark.parametrize(("percent", "warnings"), [(17, 0), (60, 1)])
def test_hits_that_only_the_servers_metrics_show(percent, warnings):
    unknown = dict.fromkeys(("waiting", "running", "kv_cache_percent", "preemptions"))
    metrics = ServerMetrics(node="node", times_s=[], prefix_hit_percent=percent, **unknown)
    assert len(judged(records(), metrics=[metrics]).warnings) == warnings
