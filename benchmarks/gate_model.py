"""Defines the real text classifier, made to take a known multiple of its own time."""

from collections.abc import Callable
from time import perf_counter, sleep

import loadstone
from loadstone_suts.tasks.text_classifier import TextClassifier


class Slowed(TextClassifier):
    class Options(TextClassifier.Options):
        slowdown: float = 1

    def instance(self, placement: loadstone.Placement) -> Callable[[loadstone.Arrays], loadstone.Arrays]:
        plain = super().instance(placement)

        def predict(batch: loadstone.Arrays) -> loadstone.Arrays:
            began = perf_counter()
            outputs = plain(batch)
            sleep((self.options.slowdown - 1) * (perf_counter() - began))
            return outputs

        return predict if self.options.slowdown > 1 else plain
