"""The paced driver on a fake clock, where each request's time of issue is known exactly."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone.rules.rounds import LATEST_ROUND, SEEDS
from loadstone.rules.scenarios import SWEEP
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.records import RecordFile
from loadstone.trial.spec import Pacing, Trial
from loadstone.worker import paced_driver

START = 10**9


class Clock:
    def __init__(self, oversleep):
        self.now, self._oversleep = 1, oversleep

    def sleep(self, seconds):
        self.now += max(1, round(seconds * 1e9)) + self._oversleep


class Instant:
    """A target that answers at once, and notes when each sample came."""

    def __init__(self, clock):
        self._clock, self.heard = clock, []

    def start(self, sink):
        self._sink = sink

    def submit(self, first, samples):
        self.heard += [self._clock.now - START] * len(samples)
        self._sink.answered([(ticket, {}, -1, -1, 0, 0, 0, 1) for ticket in range(first, first + len(samples))])

    def flush(self):
        pass


def heard_at(offsets, oversleep):
    pacing = Pacing("replay", offsets, requests=len(offsets))
    trial = Trial(SWEEP, "performance", EngineSettings(), SEEDS[LATEST_ROUND], 1, 1, pacing=pacing)
    library = SimpleNamespace(
        load=lambda indices: None, samples={0: {}}, items={0: 1}, reply=lambda *reply: b"", paced=0
    )
    clock = Clock(oversleep)
    target = Instant(clock)
    with closing(RecordFile()) as records, pytest.MonkeyPatch.context() as patch:
        patch.setattr(paced_driver, "time", clock)
        patch.setattr(paced_driver, "perf_counter_ns", lambda: clock.now)
        records.reset(len(offsets))
        driver = paced_driver.PacedDriver(trial, library, target, records.descriptor, pytest.fail)
        driver.arm()
        driver.run(START)
    return np.array(target.heard)


@given(st.lists(st.integers(0, 200_000_000), min_size=1, max_size=50), st.sampled_from([0, 70_000, 30_000_000]))
def test_a_request_is_never_early_and_late_only_by_one_wake_up(gaps, oversleep):
    offsets = np.cumsum(gaps)
    lateness = heard_at(offsets, oversleep) - offsets
    assert 0 <= lateness.min() <= lateness.max() <= oversleep
