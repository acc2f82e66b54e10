"""The instruments behind `scripts/benchmark llm` and `truth-llm`. No peer is installed or run."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import urllib3

import llm
import truth_llm
from chat_server import ROUTE, serving
from llm_clients import Load, Loadstone, Probe
from truth_llm_server import Job, PrefixCache, Scheduler, Simulated
from truth_llm_systems import LLM_SYSTEMS, broken_bounds, poisson, simulate, true_bottleneck, true_peak

each_system = pytest.mark.parametrize("system", LLM_SYSTEMS.values(), ids=list(LLM_SYSTEMS))


@each_system
@pytest.mark.parametrize("load", [0.02, 0.8, 1.5])
def test_the_servers_scheduler_and_the_simulation_agree_on_every_request(system, load):
    arrivals, scheduler = poisson(load * system.capacity, 1500), Scheduler(system, lambda job, tokens: None)
    jobs = [Job(arrival, system.input_tokens, system.output_tokens, system.cached_tokens) for arrival in arrivals]
    for job in jobs:
        scheduler.add(job)
    scheduler.advance(math.inf)

    phases = simulate(system, arrivals)
    served = np.diff([(job.arrival, job.start, job.first_token, job.last_token) for job in jobs])
    np.testing.assert_allclose(served.T, [phases.queue, phases.prefill, phases.decode], atol=1e-9)


@each_system
def test_a_system_that_is_kept_full_answers_at_its_capacity(system):
    phases = simulate(system, np.zeros(20 * system.slots))
    assert len(phases.queue) / (phases.queue + phases.prefill + phases.decode).max() == pytest.approx(system.capacity)


def test_one_slot_waits_as_queueing_theory_says():
    system = replace(LLM_SYSTEMS["64 slots"], slots=1)
    # By Pollaczek and Khinchine, a fixed service at half load is waited for half as long as it takes.
    assert simulate(system, poisson(system.capacity / 2, 200_000)).queue.mean() == pytest.approx(0.257 / 2, rel=0.03)


@pytest.mark.parametrize(
    ("name", "bound", "cause"),
    [
        ("64 slots", "ttft", "queue"),
        ("continuous batching", "tpot", "decode"),
        ("prefill that stalls decoding", "tpot", "prefill"),
        ("prefill in every step", "tpot", "prefill"),
    ],
)
def test_a_system_breaks_the_bound_that_it_was_made_to(name, bound, cause):
    system = LLM_SYSTEMS[name]
    peak = true_peak(system, 20_000)
    assert broken_bounds(system, simulate(system, poisson(0.97 * peak, 20_000))) == set()
    assert broken_bounds(system, simulate(system, poisson(1.1 * peak, 20_000))) == {bound}
    assert true_bottleneck(system, poisson(1.1 * peak, 5000), bound) == cause


def test_the_prefix_cache_hits_only_whole_blocks_from_the_start():
    cache, words = PrefixCache(), [str(number) for number in range(64)]
    assert cache.look_up(words) == 0
    assert cache.look_up(words[:40] + ["other"] * 24) == 32
    assert cache.look_up(["other", *words[1:]]) == 0
    assert cache.look_up(words) == 48


def test_a_simulated_server_streams_as_its_system_says():
    system = replace(LLM_SYSTEMS["four tokens a chunk"], prefix_cache=True)
    request = {"messages": [{"role": "user", "content": "word " * 40}], "stream": True, "max_completion_tokens": 11}
    with serving(Simulated(system)) as server:
        _, again = (urllib3.request("POST", server.url + ROUTE, json=request).data.decode() for _ in range(2))
        metrics = urllib3.request("GET", server.url + "/metrics").data.decode()

    *events, done = (event.removeprefix("data: ") for event in again.strip().split("\n\n"))
    role, *texts, finish, usage = map(json.loads, events)
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert [len(text["choices"][0]["delta"]["content"].split()) for text in texts] == [1, 4, 4, 2]
    assert (finish["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
    assert usage["usage"] == {
        "prompt_tokens": 40,
        "completion_tokens": 11,
        "total_tokens": 51,
        "prompt_tokens_details": {"cached_tokens": 32},
    }
    assert 'vllm:prefix_cache_hits_total{model_name="simulated"} 32\n' in metrics


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize("client", [Probe(), Loadstone()], ids=["probe", "loadstone"])
def test_a_client_sees_the_times_that_the_timed_server_kept(client):
    row = llm.exactness(client, Load(streams=32, output_tokens=50, seconds=3, requests=0), window=1)
    assert (row.truth.ttft_ms, row.truth.tpot_ms) == pytest.approx((1000 * llm.TTFT, 1000 * llm.TPOT), rel=0.05)
    assert row.most_open == 32
    assert 0 < row.ttft_error_ms < 10
    assert abs(row.tpot_error) < 0.01


@pytest.mark.full
def test_the_server_counts_open_streams_and_the_memory_is_the_whole_clients():
    streams, memory = llm.crowd(Loadstone(), Load(streams=200, output_tokens=3, seconds=1, requests=0), tpot=1)
    assert streams == 200
    # The supervisor and the worker each hold over 50 MB.
    assert 100e6 < memory < 1e9


@pytest.mark.full
@pytest.mark.alone
@each_system
def test_a_light_sweep_gives_the_servers_own_times_counts_and_phase(system):
    row = truth_llm.LlmRow(system, truth=math.nan)
    truth_llm.sweep_lightly(row, 100)
    assert row.counts_right
    assert 0 < row.ttft_error_ms < 10
    assert abs(row.tpot_error) < 0.02
    ((said, real),) = row.named
    assert said == real
