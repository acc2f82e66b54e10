"""Keeps the data between trials, with a target that a subclass supplies."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from loadstone.config.enforcement import enforced_benchmark
from loadstone.config.schema import Config
from loadstone.engine.host import Host
from loadstone.machine.resources import reading
from loadstone.sdk.dataset import Dataset
from loadstone.sdk.errors import InputError
from loadstone.sdk.metric import Metric
from loadstone.sdk.model import Description, Resources
from loadstone.sdk.signature import Arrays, Signature, type_name
from loadstone.trial.loadgen_logs import accuracy_replies
from loadstone.trial.messages import ServerTotals, Workload
from loadstone.trial.result import Telemetry
from loadstone.trial.spec import TOKEN_COUNT, Trial
from loadstone.trial.target import Target
from loadstone.worker.agreement import AGREEMENT, score_agreement
from loadstone.worker.batched import Batched
from loadstone.worker.json_replies import JsonReplies, needs_json_replies
from loadstone.worker.library import Library


class System(ABC):
    workload: Workload
    # Whether the metric `agreement` means agreement with the model's own plain pass.
    _scores_agreement = True

    def __init__(self, config: Config) -> None:
        self._config = config

    def open_data(self, description: Description, signature: Signature, check: Callable[[Arrays], None]) -> None:
        """Open the data set. It is shown `description`, and its samples are bound to `signature`."""
        config = self._config
        assert config.dataset is not None
        self._dataset_choice, self._model_name = config.dataset, description.name
        benchmark = enforced_benchmark(config)
        if benchmark and benchmark.counts_tokens and TOKEN_COUNT not in signature.outputs:
            raise InputError(
                f"{benchmark.name} is scored in tokens a second, and {description.name} declares no output "
                f"'{TOKEN_COUNT}' that counts them. Run it in process or on Loadstone's nodes, or remove `rules`."
            )
        dataset: Dataset = config.dataset.create()
        path = getattr(config.dataset.options(), "path", None)
        with reading(path if isinstance(path, Path) else None, whole=dataset.reads_whole):
            dataset.open(description)
            dataset = self._as_sent(dataset)
            if config.over_network and config.nodes.batch > 1:
                dataset = Batched(dataset, config.nodes.batch)
            self.library = Library(dataset, config.bind, signature, check)
            self._json_replies = JsonReplies(config, self.library) if needs_json_replies(config, dataset) else None
            if self._json_replies:
                self.library.reply = self._json_replies.reply
            self._resident = min(dataset.resident or len(dataset), len(dataset))
            self.library.load(range(self._resident))

    def _as_sent(self, dataset: Dataset) -> Dataset:
        return dataset

    def begin_trial(self, trial: Trial) -> None:  # noqa: B027
        """Forget whatever must not carry over from the last trial."""

    def announce(self, warnings: Sequence[str]) -> None:
        for warning in [*warnings, *self.library.warnings()]:
            logging.getLogger("loadstone").warning("%s", warning)
        logging.getLogger("loadstone").info("%s", self.library.request_shapes())

    @abstractmethod
    def load_model(self) -> str | None:
        """Load the model, and give its fingerprint, if that can be known."""

    @abstractmethod
    def target(self, settings: Any) -> Target: ...

    @abstractmethod
    def reference_host(self) -> Host | None:
        """Give the loaded model, for scoring agreement."""

    def server_totals(self) -> ServerTotals | None:
        return None

    def node_telemetry(self, began: int, ended: int) -> list[Telemetry]:
        return []

    def name(self) -> str:
        """Give the system's name for LoadGen's log."""
        return self.workload.name

    def describe_workload(self, name: str, resources: Resources, **network: Any) -> Workload:
        dataset = self.library.dataset
        types = tuple(dict.fromkeys(type_name(array) for array in self.library.fetch(0).values()))
        items = round(fmean(self.library.items.values()))
        # Agreement is scored here, so its direction is ours to give.
        metrics = [Metric(AGREEMENT, better="higher") if metric == AGREEMENT else metric for metric in dataset.metrics]
        benchmark = enforced_benchmark(self._config)
        return Workload(
            name,
            self._model_name,
            types,
            len(dataset),
            self._resident,
            items,
            dataset.generated,
            tuple(metric.name if isinstance(metric, Metric) else metric for metric in metrics),
            {metric.name: metric.better for metric in metrics if isinstance(metric, Metric)},
            resources,
            guessed_inputs=self._dataset_choice.kind == "synthetic" and self._model_name != "synthetic",
            shapes=self.library.count_shapes(),
            in_passes=bool(benchmark and benchmark.whole_passes),
            counts_tokens=bool(benchmark and benchmark.counts_tokens),
            audio_seconds=tuple(dataset.audio_seconds),
            **network,
        )

    def load(self) -> dict[str, str | None]:
        dataset = self.library.dataset.fingerprint() or self._dataset_choice.fingerprint()
        return {"model": self.load_model(), "dataset": dataset}

    def score(self, folder: Path) -> dict[str, float]:
        dataset = self.library.dataset
        seen: set[int] = set()
        replies = accuracy_replies(folder, seen)
        if self._json_replies:
            replies = self._json_replies.for_scoring(replies)
        if self._scores_agreement and AGREEMENT in self.workload.metrics:
            metrics = score_agreement(replies, self.library, self.reference_host())
        else:
            metrics = dict(dataset.score(replies, folder))
        # Coverage needs the whole log, whether or not the scorer read it.
        for _ in replies:
            pass
        return metrics | {"coverage": 100 * len(seen) / len(dataset)}
