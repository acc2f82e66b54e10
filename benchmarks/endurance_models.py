"""Models that take no time, and answer in the form of a speech model and of a detector."""

import numpy as np

from loadstone import Arrays, Description, Model


class Transcriber(Model):
    def predict(self, batch: Arrays) -> Arrays:
        return {"transcript": np.array([b"some other words " * 7] * len(batch["audio"]), object)}


class Detector(Model):
    def describe(self) -> Description:
        return Description(name="detector", labels={number: f"thing {number}" for number in range(80)})

    def predict(self, batch: Arrays) -> Arrays:
        ranks = np.tile(np.arange(100), (len(batch["image"]), 1))
        return {
            "boxes": ranks[..., None] % 30 + np.float32([0, 0, 20, 20]),
            "scores": ranks / 100,
            "classes": ranks % 80,
        }
