"""Defines plugins for the tests, which are loaded as a user's own file is."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import numpy as np

import loadstone


class Faulty(loadstone.Model):
    """Works until the file `armed_by` exists, then misbehaves."""

    class Options(loadstone.Options):
        fault: str
        armed_by: str = "."
        helper: bool = False

    def load(self):
        print("a plugin's own chatter")
        Path("loaded").touch()
        if self.options.helper:
            self.helper = subprocess.Popen(["sleep", "600"])
        if self.options.fault == "load":
            raise RuntimeError("the weights are corrupt")

    def predict(self, batch):
        time.sleep(0.001)
        if not Path(self.options.armed_by).exists():
            return batch
        Path("misbehaving").touch()
        match self.options.fault:
            case "raise":
                raise ValueError("tensor on fire")
            case "hang":
                time.sleep(600)
            case "hold_gil":
                ctypes.PyDLL(None).sleep(600)
            case "short":
                return {name: array[1:] for name, array in batch.items()}
            case "exit":
                os._exit(7)
            case "segfault":
                ctypes.string_at(0)
        return batch


class SpeedsUp(loadstone.Model):
    """Runs eight times faster once the file exists."""

    class Options(loadstone.Options):
        when: str

    def predict(self, batch):
        time.sleep(0.002 if Path(self.options.when).exists() else 0.016)
        return batch


class Doubler(loadstone.Model):
    def describe(self):
        tensors = {"x": loadstone.Tensor(shape=[1], dtype="int32")}
        return loadstone.Description(name='a "quoted" \\ name', signature=loadstone.Signature(inputs=tensors))

    def predict(self, batch):
        if (batch["x"] == 666).any():
            raise ValueError("an unlucky number")
        return {"twice": batch["x"] * 2}


class Numbers(loadstone.Dataset):
    """Sample n holds n, in one to three items. An answer is right if it is doubled."""

    class Options(loadstone.Options):
        count: int = 25

    metrics = ("right",)
    outputs = ("y",)
    resident = 10

    def __len__(self):
        return self.options.count

    def sample(self, index):
        return {"number": np.full((1 + index % 3, 1), index)}

    def reply(self, index, outputs):
        return outputs["y"].astype("<i8").tobytes()

    def score(self, replies, folder):
        right = sum(np.frombuffer(reply, "<i8").tolist() == [2 * index] * (1 + index % 3) for index, reply in replies)
        return {"right": 100 * right / len(self)}


class Gated(Doubler):
    """Loads, and answers all but its warm-up, only while the named files exist."""

    class Options(loadstone.Options):
        load_gate: str = "."
        gate: str = "."

    def load(self):
        while not Path(self.options.load_gate).exists():
            time.sleep(0.01)

    def predict(self, batch):
        while (batch["x"] != 1).any() and not Path(self.options.gate).exists():
            time.sleep(0.01)
        return super().predict(batch)


class Caching(loadstone.Model):
    """Remembers its last input."""

    last = None

    def predict(self, batch):
        time.sleep(0.0005 if batch["x"].tobytes() == self.last else 0.005)
        self.last = batch["x"].tobytes()
        return batch


class TwoFaced(loadstone.Model):
    """Once the accuracy run is over, it answers with a little noise or, without any, wrongly."""

    class Options(loadstone.Options):
        noise: float

    def predict(self, batch):
        time.sleep(0.005)
        if Path("out/Offline/accuracy/queries.npz").exists():
            return {"x": batch["x"] + (self.options.noise or 1)}
        return batch


class Silent(Numbers):
    def reply(self, index, outputs):
        return b""


class Questions(Numbers):
    metrics, outputs = ("f1", "exact_match"), ()

    def reply(self, index, outputs):
        return b"answer"

    def score(self, replies, folder):
        return dict.fromkeys(self.metrics, 100 * sum(reply == b"answer" for _, reply in replies) / len(self))


class SlowedLayer(loadstone.Model):
    def load(self):
        import torch

        class Dawdle(torch.nn.Module):
            def forward(self, values):
                time.sleep(0.05)
                return values

        network = torch.nn.Sequential(torch.nn.Linear(64, 64), Dawdle(), torch.nn.Linear(64, 8))
        self.run = lambda values: network(torch.from_numpy(values)).detach().numpy()

    def predict(self, batch):
        return {"y": self.run(batch["x"])}


class Hog(loadstone.Model):
    def load(self):
        self.ballast = np.ones(400_000_000, np.uint8)

    def predict(self, batch):
        self.ballast[:5_000_000].sum()
        return batch


class TenWrong(loadstone.Dataset):
    metrics = (loadstone.Metric("error", better="lower"),)

    def __len__(self):
        return 1

    def sample(self, index):
        return {"x": np.zeros(1)}

    def score(self, replies, folder):
        return {"error": 10}


class Counting(loadstone.LanguageModel):
    """Replies with the words of its prompt, and then the end token. A prompt's first word may make it misbehave."""

    class Options(loadstone.Options):
        slots: int = 2
        context: int = 64
        ends: int = 1

    WORDS = ("?", "crash", "</s>", "endless", "mute", "words", "one", "two", "three", "four")

    def resources(self):
        self.slots, self.context = self.options.slots, self.options.context
        return loadstone.Resources()

    def encode(self, text):
        return [self.WORDS.index(word) if word in self.WORDS else 0 for word in text.split()]

    def decode(self, ids):
        return " ".join(self.WORDS[token] for token in ids if token != 2)

    def generate(self, request):
        first = self.WORDS[request.ids[0]]
        if first == "mute":
            return
        yield from ["one"] if first == "words" else request.ids
        if first == "crash":
            raise RuntimeError("the cache is corrupt")
        while first == "endless":
            time.sleep(0.01)
            yield 6
        yield from [2] * self.options.ends
