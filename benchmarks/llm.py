"""Times our streaming client beside guidellm, AIPerf, inference-perf and a bare probe, each on one core."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from chat_server import Generator, Server, serving
from comparison import Setup, alternate, report, report_targets
from llm_clients import HUB_CACHE, LOG, PEERS, Client, Load, Loadstone, Peer, Probe
from llm_timed_server import Instant, Paced, Timing
from loadstone.machine.resources import core_count, core_groups
from loadstone.sdk.units import byte_size, figure
from loadstone.toolkit.opt_outs import OPT_OUTS

CEILING = Load(streams=16, output_tokens=512, seconds=4.5, requests=4000)
CEILING_WINDOW = 3
PACED = Load(streams=512, output_tokens=128, seconds=10, requests=2048)
TTFT, TPOT, LINGER, PACED_WINDOW = 0.1, 0.02, 0.5, 6
CROWD = Load(streams=10_000, output_tokens=16, seconds=10, requests=0)
CROWD_TPOT = 0.5
_PATIENCE_SECONDS = 300
_OFFLINE = OPT_OUTS | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}


@dataclass(frozen=True)
class Exactness:
    measured: Timing
    truth: Timing
    most_open: int
    chunks_per_cpu_second: float

    @property
    def ttft_error_ms(self) -> float:
        return self.measured.ttft_ms - self.truth.ttft_ms

    @property
    def tpot_error(self) -> float:
        return self.measured.tpot_ms / self.truth.tpot_ms - 1


def run(setup: Setup) -> list[bool]:
    if not _cores():
        raise SystemExit("the llm suite needs Linux and two cores to pin its client and its server to")
    for peer in PEERS:
        peer.install()
    return _compare_ceilings(setup.rounds) + _compare_errors() + _hold_crowd()


def _compare_ceilings(rounds: int) -> list[bool]:
    rates = alternate(rounds, {client.name: lambda client=client: ceiling(client) for client in (Probe(), Loadstone())})
    # A peer takes far longer to start than to measure.
    rates |= alternate(1, {peer.name: lambda peer=peer: ceiling(peer) for peer in PEERS})
    ours, unit = rates[Loadstone.name], "chunks a CPU second"
    met = [report("Whole replies, against the bare probe", unit, ours, rates[Probe.name], least=0.6)]
    for peer in PEERS:
        met.append(report(f"Whole replies, against {peer.name}", unit, [median(ours)], rates[peer.name], least=3))
    return met


def _compare_errors() -> list[bool]:
    print("| Client | Most streams open | True TTFT | TTFT error | True TPOT | TPOT error | Chunks a CPU second |")
    print("|---|---|---|---|---|---|---|")
    rows = {}
    for client in (Probe(), Loadstone(), *PEERS):
        rows[client.name] = row = exactness(client)
        print(
            f"| {client.name} | {row.most_open} | {row.truth.ttft_ms:.2f} ms | {row.ttft_error_ms:+.2f} ms "
            f"| {row.truth.tpot_ms:.3f} ms | {row.tpot_error:+.2%} | {figure(row.chunks_per_cpu_second)} |",
            flush=True,
        )
    ours = rows[Loadstone.name]
    return report_targets(
        {
            f"Loadstone had {ours.most_open} streams open; target {PACED.streams}": ours.most_open == PACED.streams,
            f"Its TTFT error is {ours.ttft_error_ms:+.2f} ms; target under 3 ms": abs(ours.ttft_error_ms) < 3,
            f"Its TPOT error is {ours.tpot_error:+.2%}; target under 1%": abs(ours.tpot_error) < 0.01,
        }
    )


def _hold_crowd() -> list[bool]:
    streams, memory = crowd(Loadstone())
    target = f"Loadstone held {streams:,} open streams in {byte_size(memory)}; target {CROWD.streams:,} in under 1 GB"
    return report_targets({target: streams >= CROWD.streams and memory < 1e9})


def ceiling(client: Client, load: Load = CEILING, window: float = CEILING_WINDOW) -> float:
    """Give the chunks that it reads for each second of its CPU, when it never has to wait for one."""
    with _started(client, load, Instant()) as running:
        running.wait_until(lambda: running.server.ask("tally").finished > 4 * load.streams)
        time.sleep(window / 6)
        rate = running.chunks_per_cpu_second(window)
        # A peer's report on so many chunks would take minutes.
        if not isinstance(client, Peer):
            running.finish()
    return rate


def exactness(client: Client, load: Load = PACED, window: float = PACED_WINDOW) -> Exactness:
    with _started(client, load, Paced(TTFT, TPOT, LINGER)) as running:
        running.wait_until(lambda: running.server.ask("tally").chunks > load.streams * load.output_tokens / 2)
        rate = running.chunks_per_cpu_second(window)
        return Exactness(running.finish(), running.server.ask("truth"), running.server.ask("tally").most_open, rate)


def crowd(client: Client, load: Load = CROWD, tpot: float = CROWD_TPOT) -> tuple[int, int]:
    """Give the most streams that the server had open at once, and the most memory that the client's processes held."""
    with _started(client, load, Paced(TTFT, tpot)) as running:
        peak = 0

        def ended() -> bool:
            nonlocal peak
            peak = max(peak, running.total(lambda process: process.memory_info().rss))
            return running.process.poll() is not None

        running.wait_until(ended)
        running.finish()
        return running.server.ask("tally").most_open, peak


@dataclass(frozen=True)
class _Running:
    client: Client
    process: subprocess.Popen
    server: Server
    folder: Path

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            ended = self.process.poll() is not None
            if condition():
                return
            if ended or time.monotonic() > deadline:
                raise self._failure("ended early or got stuck")
            time.sleep(0.05)

    def chunks_per_cpu_second(self, seconds: float) -> float:
        def read() -> tuple[int, float]:
            # The third and fourth times are those of children that have ended.
            return self.server.ask("tally").chunks, self.total(lambda process: sum(process.cpu_times()[:4]))

        chunks_before, cpu_before = read()
        time.sleep(seconds)
        chunks, cpu = read()
        # Otherwise the time that it took to write its report would count as reading.
        self.wait_until(lambda: self.server.ask("tally").chunks > chunks)
        return (chunks - chunks_before) / (cpu - cpu_before)

    def finish(self) -> Timing:
        if self.process.wait(_PATIENCE_SECONDS):
            raise self._failure(f"exited with {self.process.returncode}")
        return self.client.timing(self.folder)

    def total(self, measure: Callable[[psutil.Process], float]) -> float:
        total = 0
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total

    def tree(self) -> list[psutil.Process]:
        if self.process.poll() is not None:
            return []
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def _failure(self, what: str) -> SystemExit:
        return SystemExit(f"{self.client.name} {what}:\n{(self.folder / LOG).read_text()[-3000:]}")


def _cores() -> list[frozenset[int]] | None:
    return core_groups(max(2, core_count()))


@contextmanager
def _started(client: Client, load: Load, generator: Generator) -> Iterator[_Running]:
    """Start a fresh server and the client, on a core each where there are two."""
    with tempfile.TemporaryDirectory() as scratch, serving(generator) as server:
        folder = Path(scratch)
        command = client.command(server.url, load, folder)
        if cores := _cores():
            os.sched_setaffinity(server.pid, cores[0])
            command = ["taskset", "--cpu-list", min(cores[1]), *command]
        caches = {"HF_HOME": scratch, "HF_HUB_CACHE": str(folder / HUB_CACHE)}
        environment = os.environ | _OFFLINE | caches | client.environment
        with (folder / LOG).open("w") as log:
            process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log)
        running = _Running(client, process, server, folder)
        try:
            yield running
        finally:
            for member in running.tree():
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
