"""Picks the results of a command whose reasons and warnings its user should see."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from loadstone.reports.table import title_of
from loadstone.trial.result import Result, Summary

# A number that is no part of a name.
_FIGURE = re.compile(r"(?<![\w.:'-])\d[\d,]*(\.\d+)?(?![\w'-])")


def featured_results(summary: Summary) -> list[Result]:
    """Leave out the trials that failed on purpose, as many of a search's do."""
    results = summary.results
    if summary.command == "submit":
        return [result for result in results[:-1] if result.valid and result.purpose != "probe"] + results[-1:]
    if summary.command in ("run", "audit", "matrix") or not summary.conclusion:
        return results
    results = [result for result in results if result.mode == "performance"]
    passed = [result for result in results if result.valid and not result.purpose]
    if peak := summary.answer.get("peak_qps"):
        # Of several searches, the lowest is quoted.
        passed = [result for result in passed if result.settings.get("qps") == peak]
    return passed[-1:] if passed else results[-1:]


def summary_warnings(summary: Summary, without: Collection[str] = ()) -> list[str]:
    own = summary.answer.get("warnings", ()) if summary.command == "trend" else ()
    return [*(warning for warning in own if warning not in without), *_warnings_of(featured_results(summary), without)]


def _warnings_of(results: Sequence[Result], without: Collection[str]) -> Iterator[str]:
    """Give each warning once, even if its figures differ by result. If only some results have it, they are named."""
    # For each kind of warning, the title of each result that has it, with its wording there.
    kinds: dict[tuple[str, int], list[tuple[str, str]]] = {}
    for result in results:
        # Two of one form in a single result are about different things.
        forms: Counter[str] = Counter()
        for warning in dict.fromkeys(result.warnings):
            if warning not in without:
                form = _FIGURE.sub("N", warning)
                forms[form] += 1
                kinds.setdefault((form, forms[form]), []).append((title_of(result), warning))
    for found in kinds.values():
        # In a sweep, the last has the most load.
        _, quoted = found[-1]
        same = [title for title, warning in found if warning == quoted]
        others = [title for title, warning in found if warning != quoted]
        text = quoted if len(same) == len(results) else f"{', '.join(dict.fromkeys(same))}: {quoted}"
        yield f"{text} Likewise, with other figures: {', '.join(dict.fromkeys(others))}." if others else text
