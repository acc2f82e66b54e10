"""Defines the `bert` and `image` tasks on a device that takes no time. All that the host does for a GPU is kept."""

import numpy as np

from loadstone import Arrays, Placement, Resources
from loadstone_suts.bert.model import OUTPUTS, Bert
from loadstone_suts.image.model import Image
from loadstone_suts.runtimes.buckets import Bucketed, Recording
from loadstone_suts.runtimes.network import Forward
from loadstone_suts.tasks.base import GRAPHED_BATCH


class OnStandIn:
    def resources(self) -> Resources:
        return Resources(parallel=True, best_batch=GRAPHED_BATCH)

    def load(self) -> None:
        pass

    def fingerprint(self) -> None:
        pass

    def instance(self, placement: Placement) -> Forward:
        return self.predictor(Bucketed(self.network().buckets, self.record))

    def record(self, batch: Arrays) -> Recording:
        shapes = self.output_shapes(next(iter(batch.values())).shape)
        outputs = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}
        return Recording(batch, lambda: outputs)


class FedBert(OnStandIn, Bert):
    def output_shapes(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(OUTPUTS, shape)


class FedImage(OnStandIn, Image):
    def output_shapes(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"logits": (shape[0], 1000)}
