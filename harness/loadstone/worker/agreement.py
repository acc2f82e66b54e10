"""Scores accuracy without labels, by whether each reply matches a plain pass over the same sample."""

import logging
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.engine.host import Host
from loadstone.worker.library import Library

AGREEMENT = "agreement"


def score_agreement(replies: Iterator[tuple[int, bytes]], library: Library, host: Host | None) -> dict[str, float]:
    log, reference = logging.getLogger("loadstone"), host.model.reference() if host else None
    if not host or not reference:
        log.warning("Agreement was not scored, because that needs a `model` section that has a reference pass.")
        return {}
    predict, tolerance = reference
    pairs = (
        (reply, library.array_reply(index, predict(host.description.signature.per_item(library.fetch(index)))))
        for index, reply in replies
    )
    vectors = ((np.frombuffer(reply, "<f4"), np.frombuffer(plain, "<f4")) for reply, plain in pairs)
    if tolerance is None:
        return {AGREEMENT: 100 * _mean_cosine(vectors)}
    gaps = [np.abs(actual - plain).max() if actual.shape == plain.shape else np.inf for actual, plain in vectors]
    agreeing = sum(gap <= tolerance for gap in gaps)
    if agreeing < len(gaps):
        log.warning("Answers differ from a plain fp32 pass by up to %.3g, and may by %g.", np.max(gaps), tolerance)
    return {AGREEMENT: 100 * agreeing / max(1, len(gaps))}


def _mean_cosine(vectors: Iterator[tuple[NDArray[Any], NDArray[Any]]]) -> float:
    cosines, lone_values = [], []
    for actual, plain in vectors:
        if actual.size == plain.size == 1:
            lone_values.append((actual[0], plain[0]))
        else:
            cosines.append(_cosine(actual, plain) if actual.shape == plain.shape else 0.0)
    # A lone value's cosine is only its sign, so all of those make one vector. Their mean would hide any fault.
    if lone_values:
        values = np.array(lone_values, np.float64)
        cosines.append(_cosine(*(values - values.mean(axis=0) if len(values) > 1 else values).T))
    return fmean(cosines or [0.0])


def _cosine(actual: NDArray[Any], plain: NDArray[Any]) -> float:
    actual, plain = actual.astype(np.float64), plain.astype(np.float64)
    return min(1.0, float(actual @ plain) / max(float(np.linalg.norm(actual) * np.linalg.norm(plain)), 1e-30))
