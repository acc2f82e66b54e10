"""Shows progress on stderr, as a live line on a terminal and as plain lines elsewhere."""

from __future__ import annotations

import json
import sys
import time
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid

from loadstone.cli.layout import say
from loadstone.cli.streams import discard_output, streams_are_one
from loadstone.sdk.units import rough_duration
from loadstone.supervisor.progress import Progress

if TYPE_CHECKING:
    from loadstone.trial.records import Counters
    from loadstone.trial.result import Result, Summary

_PLAIN_SECONDS = 10.0
# Drawing costs CPU that the model could have had.
_LIVE_SECONDS = 0.5


class Display(Progress):
    def __init__(self, *, json: bool) -> None:
        self._json = json
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live: Live | None = None
        self._warned: set[str] = set()

    def note(self, text: str) -> None:
        say(self._console, text)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            say(self._console, f"warning: {text}", "yellow")

    def begin(self, title: str, seconds: float | None) -> None:
        self._title, self._seconds = title, seconds
        self._began = self._shown = time.monotonic()
        if self._console.is_terminal:
            self._live = Live(title, console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start(refresh=True)

    def advance(self, counters: Counters) -> None:
        now = time.monotonic()
        if now - self._shown < (_LIVE_SECONDS if self._live else _PLAIN_SECONDS):
            return
        self._shown = now
        elapsed = now - self._began
        clock = f"{elapsed:.0f} s"
        if self._seconds:
            clock += f" of about {rough_duration(self._seconds)}"
        tally = f"{counters.issued:,} issued, {counters.ended:,} done, {counters.issued - counters.ended:,} outstanding"
        if counters.failed:
            tally += f", {counters.failed:,} failed"
        if self._live is None:
            self.note(f"{self._title}: {clock}; {tally}")
            return
        heading = Grid.grid(padding=(0, 1))
        heading.add_row(self._title, ProgressBar(self._seconds, elapsed, width=24), clock)
        self._live.update(Group(heading, tally), refresh=True)

    def end(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def result(self, result: Result, line: str | None = None) -> None:
        from loadstone.reports.table import headline, title_of, verdict_of

        self.note(line or f"{title_of(result)}: {verdict_of(result)}. {headline(result)}".strip())
        self._emit(result.model_dump_json())

    def summary(self, summary: Summary) -> None:
        from loadstone.cli.closing import show_summary

        # A verdict that goes to a file of its own keeps all its warnings.
        seen = self._warned if self._json or streams_are_one() else set()
        show_summary(Console(stderr=self._json, markup=False, highlight=False, emoji=False), summary, seen)
        # For `run` and `sweep`, the results that were already printed are the whole answer.
        if summary.command == "check":
            self._emit(summary.model_dump_json())
        elif summary.command not in ("run", "sweep"):
            self._emit(json.dumps(json.loads((summary.folder / "summary.json").read_bytes())))

    def _emit(self, line: str) -> None:
        if self._json:
            try:
                print(line, flush=True)
            except BrokenPipeError:
                discard_output(sys.stdout)
