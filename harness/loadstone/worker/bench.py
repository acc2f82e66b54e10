"""What the worker keeps between trials: the data, the weights and the target."""

from pathlib import Path

from loadstone.config.schema import Config
from loadstone.engine.engine import Engine
from loadstone.engine.sizing import EngineSettings
from loadstone.plugins.dataset import Dataset
from loadstone.plugins.model import Model
from loadstone.results.loadgen_logs import accuracy_replies
from loadstone.target import Target
from loadstone.worker.library import Library
from loadstone.worker.messages import Workload


class Bench:
    def __init__(self, config: Config) -> None:
        assert config.model is not None and config.dataset is not None
        self._choices = {"model": config.model, "dataset": config.dataset}
        self._model: Model = config.model.create()
        resources = self._model.resources()
        self._description = self._model.describe()
        dataset: Dataset = config.dataset.create()
        dataset.open(self._description)
        self.library = Library(dataset, config.bind, self._description.signature, self._model.check)
        resident = min(dataset.resident or len(dataset), len(dataset))
        self.library.load(range(resident))
        self.workload = Workload(
            self._description.name, len(dataset), resident, dataset.metrics, dataset.caveat, resources
        )
        self._engine: tuple[EngineSettings, Engine] | None = None

    def load(self) -> dict[str, str]:
        self._model.load()
        own = {"model": self._model.fingerprint(), "dataset": self.library.dataset.fingerprint()}
        return {part: digest or self._choices[part].fingerprint() for part, digest in own.items()}

    def target(self, settings: EngineSettings) -> Target:
        if self._engine and self._engine[0] != settings:
            self._engine[1].close()
            self._engine = None
        if self._engine is None:
            self._engine = (
                settings,
                Engine(self._model, self._description.signature, self.workload.resources, settings),
            )
        return self._engine[1]

    def score(self, folder: Path) -> dict[str, float]:
        dataset = self.library.dataset
        seen: set[int] = set()
        replies = accuracy_replies(folder, seen)
        metrics = {name: float(value) for name, value in dataset.score(replies, folder).items()}
        for _ in replies:
            pass
        return metrics | {"coverage": 100 * len(seen) / len(dataset)}
