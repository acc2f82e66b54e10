"""Writes a comparison for a pull request, as Markdown, and for a CI server, as JUnit's XML."""

import re
from xml.etree import ElementTree

from loadstone.analysis.comparison import Outcome, SavedChange, outcome_of
from loadstone.reports.answer import answer_of
from loadstone.reports.table import ReportTable, printable
from loadstone.reports.tables import change_row, tables_of
from loadstone.trial.result import Summary

_MARKS = re.compile(r"[\\`*_\[\]|~#$:]|(?<=www)\.")
# The word joiner keeps a label such as `@team` from calling on anyone.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u2060"})


def markdown_of(summary: Summary) -> str:
    answer = answer_of(summary)
    parts = [f"### {_escaped(answer.sentence)}", _escaped(answer.rest)]
    for table in tables_of(summary):
        parts += [f"**{table.title}**", _markdown_table(table), _escaped(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_table(table: ReportTable) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    headings = line([_escaped(heading) for heading in (*table.labels, *table.numbers)])
    alignment = line(["---"] * len(table.labels) + ["--:"] * len(table.numbers))
    return "\n".join([headings, alignment, *(line(list(map(_escaped, row))) for row in table.rows)])


def _escaped(text: str) -> str:
    return _MARKS.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)


def junit_of(summary: Summary) -> str:
    """Make a test case of each figure. One that is worse is a failure, and one that cannot be decided is an error."""
    suite = ElementTree.Element("testsuite", name="loadstone compare")
    changes: list[SavedChange] = summary.answer["changes"]
    for change in changes:
        run, name, verdict, baseline, value, percent, noise = map(printable, change_row(change))
        case = ElementTree.SubElement(suite, "testcase", classname=run, name=name)
        text = f"{verdict}: {value} against the baseline's {baseline}, a change of {percent} with noise of {noise}."
        if repeats := change.get("repeats_needed"):
            gain = "decide it" if change["noise_percent"] else "show its noise"
            text += f" About {repeats:,} repeats of each run would {gain}."
        if change["fails"]:
            outcome = outcome_of(change["verdict"])
            ElementTree.SubElement(case, "failure" if outcome is Outcome.WORSE else "error", type=outcome, message=text)
        else:
            ElementTree.SubElement(case, "system-out").text = text
    if not summary.valid and not any(change["fails"] for change in changes):
        case = ElementTree.SubElement(suite, "testcase", classname="compare", name="The runs can be compared")
        ElementTree.SubElement(case, "error", type=Outcome.NOT_COMPARABLE, message=printable(summary.conclusion or ""))
    for key, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(key, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
