"""What a command prints on an 80-column terminal, and into a log."""

import io
import re
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from loadstone.cli.layout import say, show_table
from loadstone.reports.featured import summary_warnings
from loadstone.reports.table import ReportTable
from loadstone.trial.result import Result, Summary
from support.runs import LOADSTONE, cli, synthetic, write_config

WORDS = st.lists(st.text("abc模型", min_size=1, max_size=6), min_size=1, max_size=9).map(" ".join)
NUMBERS = st.integers(0, 10**9).map("{:,}".format)


def printed(show, *, terminal=True):
    screen = io.StringIO()
    show(Console(file=screen, width=80, force_terminal=terminal, color_system=None))
    return screen.getvalue()


@st.composite
def tables(draw):
    labels, numbers = draw(st.integers(1, 4)), draw(st.integers(0, 12))
    rows = draw(st.lists(st.tuples(*[WORDS] * labels, *[NUMBERS] * numbers).map(list), min_size=1, max_size=3))
    return ReportTable("", [f"L{each}" for each in range(labels)], [f"p{each} ms" for each in range(numbers)], rows)


@given(tables())
def test_a_table_fits_and_no_word_number_or_heading_is_cut(table):
    screen = printed(lambda console: show_table(console, table))
    assert all(len(line) + len(re.findall("[模型]", line)) <= 80 for line in screen.splitlines())
    assert {word for row in table.rows for cell in row for word in cell.split()} <= set(screen.split())
    assert all(heading in screen for heading in table.numbers) and " \n" not in screen


def test_a_wide_table_comes_in_parts_that_name_their_rows():
    labels, numbers = ["Scenario", "Mode", "Result"], ["p50 ms", "p90 ms", "p99 ms", "Errors", "Samples"]
    rows = [
        ["SingleStream", mode, "p90 estimate 1,234 ms", "1", "2", "3", "4", "5"] for mode in ("accuracy", "performance")
    ]
    table = ReportTable("", labels, numbers, rows)
    first, second = printed(lambda console: show_table(console, table)).strip().split("\n\n")
    assert first.splitlines()[1].split() == ["SingleStream", "accuracy", "p90", "estimate", "1,234", "ms"]
    assert second.splitlines()[2].split() == ["SingleStream", "performance", "1", "2", "3", "4", "5"]
    assert len(printed(lambda console: show_table(console, table), terminal=False).strip().splitlines()) == 3


def test_a_sentence_breaks_between_words_on_a_terminal_and_nowhere_in_a_log():
    sentence = f"{'Set ' * 18}--latency-bound in /{'long/' * 20}"
    assert printed(lambda console: say(console, sentence)).split() == sentence.split()
    assert printed(lambda console: say(console, sentence)).count("\n") == 3
    assert printed(lambda console: say(console, sentence), terminal=False) == sentence + "\n"


def test_a_warning_is_printed_once_and_a_verdict_saved_alone_keeps_it():
    config = write_config(synthetic(mode="both"))
    log = subprocess.run([LOADSTONE, "run", config], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert log.count("The inputs are generated") == 1
    assert cli("run", config).stdout.count("The inputs are generated") == 1


def test_a_warning_whose_figures_differ_by_result_is_given_once():
    def result(scenario, *warnings):
        verdict = {"status": "complete", "valid": True, "reasons": []}
        return Result(scenario=scenario, mode="performance", warnings=list(warnings), **verdict)

    results = [
        result("Offline", "Other work took 1.5 cores.", "Line 3 is odd.", "Line 4 is odd.", "local-1 is slow."),
        result("Server", "Other work took 1,200 cores.", "local-2 is slow."),
    ]
    assert summary_warnings(Summary(command="run", valid=True, folder=".", results=results)) == [
        "Server performance: Other work took 1,200 cores. Likewise, with other figures: Offline performance.",
        "Offline performance: Line 3 is odd.",
        "Offline performance: Line 4 is odd.",
        "Offline performance: local-1 is slow.",
        "Server performance: local-2 is slow.",
    ]
    repeats = [result("Offline", f"It stalled for {seconds} s.") for seconds in (5, 3)]
    assert "Likewise" in summary_warnings(Summary(command="run", valid=True, folder=".", results=repeats))[0]
