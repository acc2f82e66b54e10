"""Makes the tables of a language model's times and tokens, and of what its server said of itself."""

from collections.abc import Sequence

from loadstone.analysis.token_readings import cached_percent, mean_lengths, streamed_times_ms
from loadstone.reports.table import ReportTable, cell, cells, title_of
from loadstone.trial.result import Result

_PERCENTILES = ("p50", "p90", "p99")


def token_tables(results: Sequence[Result]) -> list[ReportTable]:
    return [_times(results), _tokens(results)]


def server_tables(results: Sequence[Result]) -> list[ReportTable]:
    return [_metrics(results), _managed(results)]


def _times(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result, brief=True),
            *cells(times.get("ttft"), _PERCENTILES),
            *cells(times.get("tpot"), _PERCENTILES),
            *cells(result.chunk_gap_ms, ["p50", "p99", "max"]),
        ]
        for result in results
        if (times := streamed_times_ms(result))
    ]
    numbers = ["TTFT p50", "p90", "p99", "TPOT p50", "p90", "p99", "Gap p50", "p99", "max"]
    note = "Times are in ms: to the first token, for each token after it, and between one chunk and the next."
    return ReportTable("Token times", ["Run"], numbers, rows, note)


def _tokens(results: Sequence[Result]) -> ReportTable:
    numbers = ["In", "Cached", "Out", "Out/s", "Per user", "Goodput"]
    has_energy = any(result.gpu_joules_per_token for result in results)
    if has_energy:
        numbers.append("J/token")
    rows = []
    for result in results:
        if tokens := result.tokens:
            prompt, output = mean_lengths(result)
            row = [
                title_of(result, brief=True),
                tokens.source or "-",
                cell(prompt),
                cell(cached_percent(result), "%"),
                cell(output),
                cell(tokens.output_per_second),
                cell(tokens.output_per_second_per_user),
                cell(result.goodput),
            ]
            if has_energy:
                row.append(cell(result.gpu_joules_per_token))
            rows.append(row)
    note = (
        "In and Out are a request's mean tokens. Per user is the tokens a second that one reader sees. "
        "Goodput is the requests a second that met every bound."
    )
    per_chunk = max((result.tokens.per_chunk or 0 for result in results if result.tokens), default=0)
    # A reply's closing token is counted but has no chunk, so a little over 1 is usual.
    if per_chunk >= 1.5:
        note += f" A chunk held up to {cell(per_chunk)} tokens on average."
    return ReportTable("Tokens", ["Run", "Counted by"], numbers, rows, note)


def _metrics(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result, brief=True),
            node.node,
            cell(max(node.waiting or (), default=None)),
            cell(max(node.running or (), default=None)),
            cell(max(node.kv_cache_percent or (), default=None), "%"),
            cell(node.preemptions),
            cell(node.prefix_hit_percent, "%"),
        ]
        for result in results
        for node in result.server_metrics
    ]
    numbers = ["Waiting", "Running", "KV cache", "Preempted", "Prefix hits"]
    note = "From the server's own metrics. The first three are the most that was seen. A dash is unavailable."
    return ReportTable("The server's view", ["Run", "Node"], numbers, rows, note)


def _managed(results: Sequence[Result]) -> ReportTable:
    # One server lasts the whole command, and its peak is of all the time since it started.
    servers = [result.managed_server for result in results if result.managed_server]
    rows = [[cell(server.ready_s), cell(server.peak_memory_bytes, divisor=1e6)] for server in servers[-1:]]
    return ReportTable("Managed server", [], ["Server ready in, s", "Its peak memory, MB"], rows)
