"""Picks the results of a command whose reasons and warnings its user should see."""

from collections.abc import Iterator, Sequence

from loadstone.reports.table import title_of
from loadstone.trial.result import Result, Summary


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


def summary_warnings(summary: Summary) -> list[str]:
    own = summary.answer.get("warnings", ()) if summary.command == "trend" else ()
    return [*own, *_warnings_of(featured_results(summary))]


def _warnings_of(results: Sequence[Result]) -> Iterator[str]:
    """Give each warning once. If only some of the results have it, they are named."""
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        titles = [title_of(result) for result in results if warning in result.warnings]
        if len(titles) == len(results):
            yield warning
        else:
            yield f"{', '.join(dict.fromkeys(titles))}: {warning}"
