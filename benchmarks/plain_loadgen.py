"""Runs LoadGen with nothing around it, for the baselines."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen

from loadstone.trial.loadgen_logs import DetailLog, read_detail_log


def offline_rate(issue: Callable[[list[Any]], None], library: int, samples: int) -> float:
    return float(_test("Offline", issue, library, samples).values["result_samples_per_second"])


def one_at_a_time(answer: Callable[[int], Any], library: int, samples: int) -> float:
    """Measure the Offline rate of a model that is called from LoadGen's callback, as MLPerf's reference calls it."""

    def issue(query: list[Any]) -> None:
        for sample in query:
            reply = answer(sample.index)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, reply.ctypes.data, reply.nbytes)])

    for index in range(3):
        answer(index)
    return offline_rate(issue, library, samples)


def single_stream_p90_us(issue: Callable[[list[Any]], None], library: int, queries: int) -> float:
    log = _test("SingleStream", issue, library, queries)
    return float(log.values["result_90.00_percentile_latency_ns"]) / 1000


def _test(scenario: str, issue: Callable[[list[Any]], None], library: int, count: int) -> DetailLog:
    settings = loadgen.TestSettings()
    settings.scenario = getattr(loadgen.TestScenario, scenario)
    settings.min_duration_ms, settings.min_query_count = 0, count
    sut = loadgen.ConstructSUT(issue, lambda: None)
    qsl = loadgen.ConstructQSL(library, library, lambda indices: None, lambda indices: None)
    with tempfile.TemporaryDirectory() as folder:
        logs = loadgen.LogSettings()
        logs.enable_trace, logs.log_output.outdir = False, folder
        loadgen.StartTestWithLogSettings(sut, qsl, settings, logs, "")
        loadgen.DestroyQSL(qsl)
        loadgen.DestroySUT(sut)
        return read_detail_log(Path(folder))
