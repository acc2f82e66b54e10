"""The tables, plots and CSV files of language models' results, whose times are known."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

import loadstone
from loadstone.cli.closing import show_summary
from loadstone.reports import charts, curves
from loadstone.reports.exports import write_records_csv, write_sweep_csv
from loadstone.reports.tables import tables_of
from loadstone.sdk.bound import Bound
from loadstone.store.saved import read_saved
from loadstone.trial.fault import Status
from loadstone.trial.result import Result
from support.nodes import response
from support.runs import FORMAT_1, cli
from support.streams import llm_server, paced, prompt_tokens
from support.token_results import saved_run, streams, trial

BOUNDS = {"ttft_bound_ms": 500, "tpot_bound_ms": 40}
METRICS = {
    "node": "first",
    "times_s": [1, 5, 9],
    "waiting": [0, 7, 2],
    "running": [4, 8, 6],
    "kv_cache_percent": [10, 62.5, 30],
    "preemptions": 3,
    "prefix_hit_percent": None,
}
SERVER = {"server_metrics": [METRICS], "managed_server": {"ready_s": 12.5, "peak_memory_bytes": 3e9}}
# 200 replies of 21 tokens. The last is due at 9.95 s, and takes 0.2 s to its first token and 0.2 s more.
TOKENS_A_SECOND = 4200 / 10.35


def summary_of(command, *trials, **answer):
    return read_saved(saved_run("out", command, trials, **answer)).summary


def table(summary, title):
    (found,) = [table for table in tables_of(summary) if table.title == title]
    return [dict(zip([*found.labels, *found.numbers], row, strict=True)) for row in found.rows]


def by_title(plots):
    return {axes.get_title("left") or axes.get_ylabel(): axes for plot in plots for axes in plot.axes}


def drawn(axes, label):
    return [line.get_xydata() for line in axes.lines if line.get_label().strip() == label]


def bounds_drawn(plots):
    return {title: points[0][0, 1] for title, axes in by_title(plots).items() if (points := drawn(axes, "bound"))}


def plots_of(result, records):
    return charts.of_result(Result(**result), records)


def read_csv(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_the_terminal_shows_every_figure_within_80_columns():
    server = trial(streams(), "Server", SERVER | {"gpu_joules_per_token": 0.25}, qps=20, percentile=99, **BOUNDS)
    text = io.StringIO()
    show_summary(Console(file=text, force_terminal=True, width=80, color_system=None), summary_of("run", server))
    lines = [" ".join(line.split()) for line in text.getvalue().splitlines()]
    assert "20 a second 156 200 200 10 10 10 10 10 77" in lines
    assert "20 a second server 145 20% 21 406 100 9.66 0.25" in lines
    assert "20 a second first 7 8 62.5% 3 -" in lines and "12.5 3,000" in lines
    assert "held p99 TTFT within 500 ms and p99 TPOT within 40 ms" in text.getvalue()


def test_offline_has_tokens_a_second_and_no_ttft():
    result, records = trial(streams(), "Offline")
    summary = summary_of("run", (result, records))
    assert table(summary, "Results")[0]["Result"] == "19.3 samples/s, 406 tokens/s"
    assert [table(summary, "Token times")[0][name] for name in ("TTFT p50", "TPOT p50")] == ["-", "10"]
    assert list(by_title(plots_of(result, records))) == ["Over time", "tokens/s", "TPOT distribution"]


def test_results_without_tokens_get_none_of_this():
    summary = read_saved(FORMAT_1).summary
    assert {table.title for table in tables_of(summary)} <= {"Results", "CPU and memory"}


def test_the_sweeps_csv_keeps_its_columns_and_adds_to_them():
    write_sweep_csv(read_saved(saved_run("plain", "sweep", [trial(streams(), changes={"tokens": None})])).summary)
    unanswered = dict.fromkeys(["tokens", "ttft_ms", "tpot_ms", "chunk_gap_ms", "goodput"])
    write_sweep_csv(summary_of("sweep", trial(streams(), changes=unanswered), trial(streams(), changes=SERVER)))
    (plain,), (empty, full) = read_csv("plain/sweep.csv"), read_csv("out/sweep.csv")
    assert list(full)[: len(plain)] == list(plain) and list(plain)[-1] == "verdict"
    assert set(list(empty.values())[len(plain) :]) == {""}
    expected = {
        "ttft_p99_ms": 200,
        "tpot_p50_ms": 10,
        "chunk_gap_max_ms": 77,
        "input_tokens": 29000,
        "cached_percent": 20,
        "output_tokens_per_second": TOKENS_A_SECOND,
        "output_tokens_per_second_per_user": 100,
        "most_waiting": 7,
        "server_ready_s": 12.5,
    }
    assert {name: float(full[name]) for name in expected} == pytest.approx(expected)


def test_token_times_are_exported_in_nanoseconds():
    write_records_csv(Path(), streams(count=1))
    (row,) = read_csv("queries.csv")
    assert (row["first_token_ns"], row["last_token_ns"], row["tokens_out"]) == ("100000000", "300000000", "21")


def test_a_sweep_draws_each_figure_with_its_own_bound():
    heavy = trial(streams(ttft_ms=300, tpot_ms=20, apart_ms=10), concurrency=8, **BOUNDS)
    points = summary_of("sweep", heavy, trial(streams(), concurrency=2, **BOUNDS)).results
    plots = charts.of_sweep(points)
    assert bounds_drawn(plots) == {"TTFT against load": 500, "TPOT against load": 40}
    per_user, ttft, tpot, *_ = by_title(plots).values()
    assert per_user.lines[0].get_xydata() == pytest.approx(np.array([[TOKENS_A_SECOND, 100], [4200 / 2.99, 50]]))
    assert drawn(ttft, "p99")[0].tolist() == [[2, 200], [8, 600]]
    assert drawn(tpot, "p50")[0].tolist() == [[2, 10], [8, 20]]
    assert list(by_title([charts.of_sweep_together(points)])) == list(by_title(plots))[:3]


def test_a_result_has_the_servers_metrics_under_its_times():
    plots = plots_of(*trial(streams(), changes=SERVER, qps=20, **BOUNDS))
    assert bounds_drawn(plots) == {
        **dict.fromkeys(["Over time", "TTFT distribution", "TTFT against prompt length"], 500),
        **dict.fromkeys(["TPOT, ms", "TPOT distribution"], 40),
    }
    assert [axes.get_ylabel() for axes in plots[0].axes] == [
        "TTFT, ms",
        "TPOT, ms",
        "tokens/s",
        "requests",
        "KV cache, %",
    ]
    assert drawn(by_title(plots)["requests"], "waiting")[0].tolist() == [[1, 0], [5, 7], [9, 2]]
    lengths, times = drawn(by_title(plots)["TTFT against prompt length"], "a request")[0].T
    assert len(times) == 200 and times == pytest.approx(100 + (lengths - 100) / 0.9)


def test_failed_and_one_token_replies_stay_out_of_the_times():
    result, records = trial(streams(), qps=20, changes={"errors": {"timeout": 1}})
    records = {name: column.copy() for name, column in records.items()}
    records["status"][0], records["first_token"][0], records["tokens_out"][1] = Status.TIMEOUT, -1, 1
    axes = by_title(plots_of(result, records))
    assert drawn(axes["Over time"], "a request")[0][:, 1].min() == 100
    assert drawn(axes["TPOT, ms"], "a request")[0][:, 1].tolist() == [10] * 198
    assert drawn(axes["samples/s"], "failed")[0][:, 1].any()


def test_a_long_run_is_drawn_from_few_points_that_keep_its_worst_time_and_all_its_tokens():
    records = streams(count=50_000)
    records["first_token"][777] += 90_000_000
    axes = by_title(plots_of(*trial(records, qps=20)))
    (greatest,) = drawn(axes["Over time"], "greatest")
    assert len(greatest) == 100 and greatest[:, 1].max() == pytest.approx(190 + 700 / 9)
    seconds, rates = curves.token_rate(records)
    assert sum(rates) * (seconds[1] - seconds[0]) == pytest.approx(21 * 50_000)


def test_a_search_holds_each_bound_against_its_own_figure():
    path = [
        {"qps": 10, "passed": True, "full_length": True, "latency_ms": 900, "ttft_ms": 200, "tpot_ms": 10},
        {"qps": 20, "passed": False, "full_length": True, "latency_ms": 990, "ttft_ms": 490, "tpot_ms": 30},
    ]
    plots = charts.of_search(path, [Bound("ttft", 99, 0.5), Bound("tpot", 99, 0.04)])
    assert bounds_drawn(plots) == {"Tail TTFT against rate": 500, "Tail TPOT against rate": 40}
    assert drawn(by_title(plots)["Tail TTFT against rate"], "failed")[0].tolist() == [[20, 490]]
    summary = summary_of("search", *[trial(streams(), "Server", qps=qps, **BOUNDS) for qps in (10, 20)], path=path)
    assert [(row["TTFT ms"], row["TPOT ms"]) for row in table(summary, "Trials")] == [("200", "10"), ("490", "30")]
    assert "within the bound can still fail" in tables_of(summary)[0].note


def whole_reply(body):
    length = body.get("max_tokens") or body["max_completion_tokens"]
    choice = {"message": {"content": " word" * length}, "finish_reason": "length"}
    return response({"choices": [choice], "usage": {"prompt_tokens": prompt_tokens(body), "completion_tokens": length}})


@pytest.mark.parametrize(
    ("stream", "first_plot"),
    [(True, "Each user"), pytest.param(False, "Latency against load", marks=pytest.mark.full)],
)
def test_a_real_sweep_writes_its_page_picture_and_csv(stream, first_plot):
    with llm_server(paced(tpot=0.002) if stream else whole_reply) as server:
        flags = ["--concurrency", 2, "--requests", 20, "--output-tokens", 5, "--set", f"nodes.stream={stream}"]
        done = cli("sweep", "--node", server.chat, *flags, "--out", "out")
    assert ("TTFT p50" in done.stdout) == stream and "Out/s" in done.stdout
    assert re.findall(r'<img[^>]* alt="([^"]*)"', Path("out/report.html").read_text())[0].startswith(first_plot)
    (row,) = read_csv("out/sweep.csv")
    assert (row["output_tokens"], row["tokens_source"], bool(row["tpot_p50_ms"])) == ("100", "server", stream)
    with Image.open("out/sweep.png") as picture:
        assert (picture.width > 3 * picture.height) == stream


@pytest.mark.full
def test_a_comparison_overlays_the_token_curves():
    folders = [saved_run(name, "sweep", [trial(streams(), concurrency=count) for count in (1, 2)]) for name in "ab"]
    page = (loadstone.compare(*folders).folder / "report.html").read_text()
    assert len(re.findall(r'<img alt="(Each user|p99 TTFT|p99 TPOT|p99 against)', page)) == 4
