import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from flask import Flask, request
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from loadstone.analysis.server_metrics import MetricsHistory, preemption_warnings
from loadstone.config.network import Nodes
from loadstone.protocols.prometheus import Measure, read_page
from loadstone.supervisor.metrics_reader import MetricsReader
from support.runs import wait_until
from support.servers import flask_server

SECOND = 10**9
PAGE = "vllm:num_requests_waiting 3\nvllm:num_preemptions_total 9\n"


def summed_up(*pages, began=0.5, ended=None):
    """The pages come a second apart. The first is from before the trial, and the last from after it."""
    history = MetricsHistory()
    for number, page in enumerate(pages):
        history.add(read_page(page if isinstance(page, bytes) else page.encode()), number * SECOND, number * SECOND)
    return history.summary("a", int(began * SECOND), int((ended or len(pages) - 1.5) * SECOND))


def test_pages_as_the_client_library_writes_them():
    registry = CollectorRegistry()

    def metric(kind, name):
        return kind(f"vllm:{name}", "Help.", ["engine", "model_name"], registry=registry)

    waiting, cache = metric(Gauge, "num_requests_waiting"), metric(Gauge, "kv_cache_usage_perc")
    hits, queries = metric(Counter, "prefix_cache_hits"), metric(Counter, "prefix_cache_queries")
    others = metric(Gauge, "num_requests_waiting_by_reason"), metric(Histogram, "time_to_first_token_seconds")
    pages = []
    for step in range(4):
        for engine in (1, 2):
            labels = engine, 'a "b" {c},\n'
            waiting.labels(*labels).set(step * engine)
            cache.labels(*labels).set(0.2 * engine)
            hits.labels(*labels).inc(10 if step else 1e7)
            queries.labels(*labels).inc(100 if step else 1e7)
            others[0].labels(*labels).set(50)
            others[1].labels(*labels).observe(1)
        pages.append(generate_latest(registry))
    metrics = summed_up(*pages)
    assert (metrics.times_s, metrics.waiting, metrics.kv_cache_percent) == ([0.5, 1.5], [3, 6], [30, 30])
    assert (metrics.running, metrics.preemptions, metrics.prefix_hit_percent) == (None, None, 10)


@pytest.mark.parametrize(
    ("prefix", "names", "expected"),
    [
        ("vllm:", "num_requests_waiting num_requests_running gpu_cache_usage_perc", ([50], None)),
        ("sglang:", "num_queue_reqs num_running_reqs token_usage cache_hit_rate", ([50], 25)),
        ("llamacpp:", "requests_deferred requests_processing", (None, None)),
        ("tgi_", "queue_size batch_current_size", (None, None)),
        ("trtllm_", "num_requests_waiting num_requests_running kv_cache_utilization kv_cache_hit_rate", ([50], 25)),
    ],
)
def test_each_servers_names(prefix, names, expected):
    page = "".join(f"{prefix}{name} {value}\r\n" for name, value in zip(names.split(), (4, 2, 0.5, 0.25), strict=False))
    metrics = summed_up(page, page, page)
    assert (metrics.waiting, metrics.running) == ([4], [2])
    assert (metrics.kv_cache_percent, metrics.prefix_hit_percent) == expected


def test_shards_count_once_and_replicas_add_up():
    lines = [
        f'sglang:num_queue_reqs{{dp_rank="{copy}",tp_rank="{shard}"}} 5\n' for copy in (0, 1) for shard in (0, 1, 2)
    ]
    assert summed_up(*["".join(lines)] * 3).waiting == [10]


def test_a_counter_survives_a_reset_a_gap_and_a_late_start():
    counts = [{0: 100, 1: 50}, {0: 103}, {0: 2, 1: 51}, {0: 4, 1: 51, 2: 10}]
    pages = [
        "".join(f'sglang:num_retracted_requests_total{{dp_rank="{rank}"}} {count}\n' for rank, count in each.items())
        for each in counts
    ]
    metrics = summed_up(*pages)
    assert metrics.preemptions == (3 + 2 + 2) + 1 + 10
    assert "18 times" in next(preemption_warnings([metrics]))


def test_a_total_is_unknown_unless_the_readings_span_the_trial():
    assert summed_up(PAGE, PAGE, PAGE).preemptions == 0 and not list(preemption_warnings([summed_up(PAGE, PAGE)]))
    assert summed_up(PAGE, PAGE, PAGE, began=-1).preemptions is summed_up(PAGE, PAGE, ended=5).preemptions is None


def test_a_long_trial_is_thinned_and_keeps_its_peak():
    metrics = summed_up(*(f"tgi_queue_size {90 if number == 777 else 1}\n" for number in range(1500)))
    assert 200 < len(metrics.waiting) == len(metrics.times_s) <= 300
    assert metrics.times_s[metrics.waiting.index(90)] == 776.5


@pytest.mark.parametrize(
    "page",
    [PAGE[:-1], PAGE + "vllm:num_requests_running many\n", PAGE * 10_000, PAGE + "#" * (17 << 20) + "\n"],
    ids=["cut", "garbled", "repeated", "huge"],
)
def test_a_doubtful_page_is_left_out(page):
    assert read_page(page.encode()) is None


@given(st.lists(st.sampled_from([*'{}",= \t\\\n#a1-', "NaN", "+Inf", "1e999", "9" * 400, "\ntgi_queue_size", 'a="b"'])))
def test_no_page_raises_or_gives_an_impossible_figure(pieces):
    page = read_page(f"tgi_queue_size{''.join(pieces)}\n".encode()) or {}
    assert all(0 <= value < 1e19 for value in page.get(Measure.WAITING, {}).values())


@contextmanager
def serving(answer, **options):
    """Gives the paths that were asked for, and a function that reads one trial."""
    app, asked = Flask(__name__), []

    @app.get("/<path:path>")
    def page(path):
        asked.append(request.path)
        return answer()

    def trial(during=lambda: None):
        with reader.following([SimpleNamespace(name="a", url=url)]) as metrics:
            began = time.perf_counter_ns()
            during()
            return metrics.finish(began, time.perf_counter_ns())

    with flask_server(app) as url:
        reader = MetricsReader(Nodes.model_validate({"urls": [url], **options}))
        yield asked, trial


@pytest.fixture(autouse=True)
def _quick_and_patient(monkeypatch):
    monkeypatch.setattr("loadstone.supervisor.metrics_reader.INTERVAL", 0.01)
    monkeypatch.setattr("loadstone.supervisor.metrics_reader.PATIENCE", 30)


@pytest.mark.parametrize("reply", [("", 404), ("", 401), ("", 500), "<html>", "python_info 1\n"])
def test_a_server_without_them_is_asked_once(reply):
    with serving(lambda: reply) as (asked, trial):
        assert trial() == trial() == []
    assert asked == ["/metrics", "/prometheus/metrics"]


def test_the_second_route_is_remembered_and_headers_are_sent():
    def answer():
        return PAGE if request.path != "/metrics" and request.headers["X-Team"] == "blue-team" else "[]"

    with serving(answer, headers={"X-Team": "blue-team"}) as (asked, trial):
        assert [trial()[0].preemptions for _ in range(2)] == [0, 0]
    assert asked.count("/metrics") == 1


def test_bad_pages_in_a_trial_cost_only_their_own_points():
    replies = iter([PAGE, ("", 503), b"\xff\xfe", ("", 404), PAGE[:-3]])
    with serving(lambda: next(replies, PAGE)) as (asked, trial):
        (metrics,) = trial(lambda: wait_until(lambda: len(asked) > 7))
    assert (set(metrics.waiting), metrics.preemptions) == ({3}, 0)


def test_a_server_that_is_always_busy_is_given_up():
    with serving(lambda: ("", 503)) as (asked, trial):
        assert trial() == trial() == trial() == []
    assert len(asked) == 3


def test_a_page_that_does_not_come_holds_nothing_up(monkeypatch):
    monkeypatch.setattr("loadstone.supervisor.metrics_reader.PATIENCE", 0.05)
    monkeypatch.setattr("loadstone.supervisor.metrics_reader._TIMEOUT", 60)
    released = threading.Event()
    with serving(lambda: (released.wait(30), PAGE)[1]) as (_, trial):
        assert trial() == []
        released.set()
