import csv
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import loadstone
from loadstone import InputError
from loadstone.config.procedures import Sweep
from loadstone.procedures.arrivals import draw
from loadstone.procedures.traces import read_trace
from loadstone.store.saved import read_records, read_saved
from support.nodes import GOOD, response, scripted
from support.runs import cli, codes, synthetic, write_config

LAWS = {"poisson": stats.expon(), "pareto": stats.lomax(2)}


def records_of(summary, point=0):
    return read_records(read_saved(summary.folder).folders[point])


def sweep_mock(answer, **arguments):
    with scripted(answer) as mock:
        return loadstone.sweep(nodes=[mock.url], protocol="mlperf-json", **arguments)


@pytest.mark.parametrize(
    ("written", "rates"),
    [
        ("5", [5]),
        (2.5, [2.5]),
        ("3,6", [3, 4, 5]),
        ("0.1, 0.4, 0.1", [0.1, 0.2, 0.3]),
        ("30,10,-10", [30, 20]),
        ("[1e3,5]", [1000, 5]),
        ("auto", None),
    ],
)
def test_the_forms_of_a_range(written, rates):
    assert Sweep(qps=written).qps == rates


@pytest.mark.parametrize("written", ["1,2,3,4", "1,4,16", "5,1", "1,5,0", "fast", "0", "1,1e9", "1,inf", "[]"])
def test_a_bad_range_is_refused(written):
    with pytest.raises(InputError, match=r"--qps: sweep\.qps"):
        loadstone.sweep("synthetic", qps=written)


@pytest.mark.parametrize("law", LAWS)
def test_drawn_gaps_follow_their_law(law):
    gaps = np.diff(draw(law, 250, 3, seconds=8)) / 1e9
    assert gaps.mean() == pytest.approx(1 / 250)
    assert stats.kstest(gaps * 250, LAWS[law].cdf).pvalue > 0.001
    assert all(stats.kstest(gaps * 250, other.cdf).pvalue < 1e-6 for name, other in LAWS.items() if name != law)


def sweep_heard(**arguments):
    """The point's records, and when the server heard each request, in seconds on the records' clock."""
    heard = []
    summary = sweep_mock(lambda request: heard.append(time.perf_counter()) or GOOD, warmup=0, **arguments)
    records = records_of(summary)
    heard = np.sort(heard)[-len(records["sent"]) :]
    return summary, records, heard - (heard - np.sort(records["sent"]) / 1e9).min()


@pytest.mark.parametrize(("law", "workers"), [("poisson", 1), ("poisson", 2), ("pareto", 2), ("uniform", 2)])
def test_the_workers_together_keep_the_law_and_the_rate(law, workers):
    summary, records, heard = sweep_heard(qps=100, duration="2s", arrivals=law, workers=workers)
    (point,), due = summary.results, records["scheduled"] / 1e9
    gaps = np.diff(due) * 100
    assert (point.counts.ok, gaps.mean()) == (200, pytest.approx(1))
    assert np.allclose(gaps, 1) if law == "uniform" else stats.kstest(gaps, LAWS[law].cdf).pvalue > 0.001
    # A busy machine makes some requests late, but none early.
    assert (heard >= due).all()
    assert point.latency_ms["p99"] == np.sort(records["done"] - records["scheduled"])[198] / 1e6


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(("law", "workers"), [("poisson", 1), ("poisson", 2), ("pareto", 2), ("uniform", 2)])
def test_the_server_hears_requests_when_they_are_due(law, workers):
    _, records, heard = sweep_heard(qps=100, duration="2s", arrivals=law, workers=workers)
    assert np.percentile(heard - records["scheduled"] / 1e9, 25) < 0.005


@pytest.mark.full
@pytest.mark.alone
@pytest.mark.parametrize(("qps", "due"), [(None, [0, 0.1, 0.3]), (5, [0, 0.4 / 3, 0.4])])
def test_the_server_hears_a_replay_when_it_is_due(qps, due):
    Path("t.csv").write_text("0.3\n0\n0.1\n")
    assert np.median(sweep_heard(timestamps="t.csv", qps=qps)[2] - due) < 0.05


@pytest.mark.parametrize("workers", [1, 2])
def test_a_fixed_concurrency_is_held(workers):
    three, seen = threading.Barrier(3), []

    def in_threes(request):
        # The first request of each worker comes alone, to check the server.
        if len(seen) >= workers:
            three.wait(20)
        seen.append(1)
        return GOOD

    # Two workers cannot share a second round of three evenly.
    requests, overrides = 6 // workers, {"nodes.max_in_flight": 4}
    summary = sweep_mock(in_threes, concurrency=3, requests=requests, warmup=0, workers=workers, overrides=overrides)
    assert summary.valid and summary.results[0].counts.ok == requests


def test_no_more_than_the_concurrency_is_outstanding():
    records = records_of(loadstone.sweep(synthetic(engine={"instances": 4}), concurrency=3, requests=100))
    outstanding = [((records["issued"] <= now) & (records["done"] > now)).sum() for now in records["issued"]]
    assert max(outstanding) == 3 and len(outstanding) > 3


def test_a_trace_is_replayed():
    Path("t.csv").write_text(
        "time,user\r\n2026-01-01T00:00:00.3Z,b\r\n2026-01-01T00:00:00Z,a\r\n2026-01-01T00:00:00.1Z,c\r\n"
    )
    for qps, due in [(None, [0, 0.1, 0.3]), (5, [0, 0.4 / 3, 0.4])]:
        _, records, heard = sweep_heard(timestamps="t.csv", qps=qps)
        assert records["scheduled"] / 1e9 == pytest.approx(due, abs=1e-5)
        assert (heard >= records["scheduled"] / 1e9).all()
    Path("t.csv").write_text("2026-03-01 10:00:00,250\n2026-03-01 10:00:00,500\n")
    assert read_trace(Path("t.csv")).offsets.tolist() == [0, 250_000_000]
    Path("t.csv").write_text("1767225600000\n1767225600250\n")
    assert read_trace(Path("t.csv")).offsets.tolist() == [0, 250_000_000]
    Path("t.csv").write_text("1\nsoon\n")
    with pytest.raises(InputError, match=r"t\.csv:2: 'soon' is not a time"):
        read_trace(Path("t.csv"))


@pytest.mark.parametrize("text", ['"1.5,3"\n"2.5,4"', '1.5,"unclosed\n2.5,b', '"1,5"\n"2,5"', ",,\n1.5,a\n,,\n2.5,b"])
def test_times_that_a_spreadsheet_saved(text):
    Path("t.csv").write_text(text)
    assert read_trace(Path("t.csv")).offsets.tolist() == [0, 1_000_000_000]


def sweep_overloaded():
    one_at_a_time = threading.Lock()

    def ninety_a_second(request):
        with one_at_a_time:
            time.sleep(1 / 90)
        return GOOD

    return sweep_mock(
        ninety_a_second, qps=200, duration="1s", arrivals="uniform", warmup=0, overrides={"nodes.max_in_flight": 4}
    )


def test_overload_shows_as_a_growing_wait():
    summary = sweep_overloaded()
    records, (point,) = records_of(summary), summary.results
    quarters = [part.mean() for part in np.split(records["done"] - records["scheduled"], 4)]
    assert quarters == sorted(quarters) and point.latency_ms["p99"] > 1000
    assert point.throughput <= 90 and point.late_percent > 50
    # Only the first request meets an idle server. If a busy machine slows that one, nothing proves the queue.
    assert point.limit.by in ("queue", "unknown")


@pytest.mark.full
@pytest.mark.alone
def test_overload_is_put_down_to_the_queue():
    assert sweep_overloaded().results[0].limit.by == "queue"


def test_a_stall_shows_in_the_tail():
    def stalls(request):
        time.sleep(request.served == 20)
        return GOOD

    (point,) = sweep_mock(stalls, qps=100, duration="1.5s", warmup=0, overrides={"nodes.max_in_flight": 1}).results
    assert point.latency_ms["p90"] > 700


@pytest.mark.parametrize("load", [["--qps=50", "--requests=10"], ["--duration=1s"]], ids=["given", "auto"])
def test_a_server_that_fails_everything_has_no_throughput(load):
    with scripted(lambda request: response(b"no", 500)) as mock:
        done = cli("sweep", "--node", mock.url, "--protocol=mlperf-json", *load, "--out=out")
    (point,) = read_saved(Path("out")).summary.results
    assert (done.returncode, point.throughput, point.latency_ms) == (1, 0, None)
    assert point.errors == {"http_error": point.counts.issued}


def test_stop_on_error_ends_the_sweep():
    summary = sweep_mock(lambda request: response(b"no", 500), qps=[20, 40], stop_on_error=True, duration="20s")
    assert len(summary.results) == 1 and summary.results[0].counts.issued < 100


@pytest.mark.full
@pytest.mark.alone
def test_goodput_goes_down_to_the_first_rate_within_the_bound():
    summary = loadstone.sweep(synthetic("10ms"), qps=[10, 20, 1000], requests=40, goodput_p99="300ms")
    assert (summary.valid, summary.goodput_qps) == (True, 20)
    assert [codes(point) for point in summary.results] == [["latency_bound"], []]


def test_automatic_rates_give_a_csv_and_a_plot():
    title = '=HYPERLINK("x"), $\\bad$'
    done = cli(
        "sweep",
        write_config(synthetic("2ms")),
        "--requests=30",
        "--duration=1s",
        "--title",
        title,
        "--out=out",
        "--json",
    )
    with Path("out/sweep.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(done.stdout.splitlines()) >= 6
    assert (rows[0]["title"], rows[0]["ok"]) == (f"'{title}", "30")
    assert Image.open("out/sweep.png").width > 500


def test_a_short_point_flatters_neither_its_rate_nor_its_goodput():
    assert loadstone.sweep(synthetic(), qps=10, requests=2).results[0].throughput <= 10
    summary = loadstone.sweep(synthetic("10ms"), qps=400, requests=40, goodput_p99="5s")
    assert (summary.goodput_qps, codes(summary.results[0])) == (None, ["overloaded"])


@pytest.mark.parametrize(
    ("content", "unit"),
    [
        ("timestamp_us\n600000000\n600250000", None),
        ("3600000000000\n3600250000000", "ns"),
        ("timestamp_ms\n1700000000000\n1700000000250", None),
        ("seconds,bytes_sent\n0,200\n0.25,237", None),
    ],
)
def test_a_traces_unit_holds_for_large_times_and_a_count_is_no_time(content, unit):
    Path("t.csv").write_text(content)
    assert read_trace(Path("t.csv"), unit=unit).offsets.tolist() == [0, 250_000_000]
