"""Defines a model plugin that takes a simulated system's service times. Loadstone's engine is its queue."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import loadstone

# A plugin's folder is not on the path.
sys.path.append(str(Path(__file__).parent))

from truth_systems import SYSTEMS, Queue

# A batch that starts this soon after the last was due to end is taken to have been waiting.
_HAND_OVER_SECONDS = 0.002


class Simulated(loadstone.Model):
    class Options(loadstone.Options):
        system: str
        seed: int = 0

    def load(self) -> None:
        self._queue = Queue(SYSTEMS[self.options.system], self.options.seed)

    def instance(self, placement: loadstone.Placement) -> Callable[[loadstone.Arrays], loadstone.Arrays]:
        end = 0.0

        def predict(batch: loadstone.Arrays) -> loadstone.Arrays:
            nonlocal end
            # Counting from when the last batch was due to end keeps late wake-ups from lowering the capacity.
            now = time.monotonic()
            start = end if now - end < _HAND_OVER_SECONDS else now
            end = self._queue.finish(start, self._queue.service_time(batch["x"].tobytes()))
            time.sleep(max(0.0, end - now))
            return batch

        return predict
