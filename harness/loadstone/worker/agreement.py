"""Scores accuracy without labels, by whether each reply matches a plain pass over the same sample."""

import logging
from collections.abc import Iterator

import numpy as np

from loadstone.engine.host import Host
from loadstone.worker.library import Library

AGREEMENT = "agreement"


def score_agreement(replies: Iterator[tuple[int, bytes]], library: Library, host: Host | None) -> dict[str, float]:
    log, reference = logging.getLogger("loadstone"), host.model.reference() if host else None
    if not host or not reference:
        log.warning("Agreement was not scored, because that needs a `model` section that has a reference pass.")
        return {}
    predict, tolerance = reference
    gaps = []
    for index, reply in replies:
        plain = library.array_reply(index, predict(host.description.signature.per_item(library.fetch(index))))
        actual, expected = np.frombuffer(reply, "<f4"), np.frombuffer(plain, "<f4")
        gaps.append(np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf)
    agreeing = sum(gap <= tolerance for gap in gaps)
    if agreeing < len(gaps):
        log.warning("Answers differ from a plain fp32 pass by up to %.3g, and may by %g.", np.max(gaps), tolerance)
    return {AGREEMENT: 100 * agreeing / max(1, len(gaps))}
