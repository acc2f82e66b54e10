"""Finds a KServe v2 server's model, and reads its metadata and statistics, over HTTP and gRPC alike."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from loadstone.protocols.kserve_metadata import (
    ModelConfig,
    NeedsReadyMadeError,
    read_signature,
    refuse_unknown_types,
)
from loadstone.sdk.errors import InputError, RunError, suggest
from loadstone.sdk.protocol import Ask, Protocol
from loadstone.sdk.signature import Signature

Topic: TypeAlias = Literal["index", "metadata", "config", "stats"]

_COMPUTE = ("compute_input", "compute_infer", "compute_output")
_REASON_LENGTH = 600


class Readiness(NamedTuple):
    # None if the server does not know the model.
    ready: bool | None
    said: bytes = b""


class _IndexEntry(TypedDict, total=False):
    name: str
    version: str
    state: str
    reason: str


class KServe(Protocol):
    model = ""
    _is_ensemble = False

    @abstractmethod
    def fetch(self, ask: Ask, topic: Topic, step: str | None = None) -> dict[str, Any]:
        """Asks for a document on the model, or on one of its steps, and gives it as JSON would. It may be empty."""

    @abstractmethod
    def model_ready(self, ask: Ask) -> Readiness: ...

    def ready(self, ask: Ask) -> bool:
        self.model = self.options.model or self.model or self._only_model(ask)
        ready, said = self.model_ready(ask)
        if ready:
            return True
        # OpenVINO Model Server gives a model that is loading the status of one that it does not know.
        if b"not loaded yet" in said:
            return False
        listed = self._index(ask)
        known = _names(listed)
        if known and self.model not in known:
            raise InputError(f"it has no model '{self.model}'. {suggest(self.model, known)}")
        if not known and ready is None:
            quoted = f" It says: {_one_line(said.decode(errors='replace'))}" if said else ""
            raise InputError(f"it has no model '{self.model}'. Check --model.{quoted}")
        entries = [entry for entry in listed if entry.get("name") == self.model]
        if version := self.options.version:
            versions = [entry["version"] for entry in entries if entry.get("version")]
            if versions and version not in versions:
                raise InputError(f"'{self.model}' has no version {version}. Choose from: {', '.join(versions)}.")
            entries = [entry for entry in entries if entry.get("version") == version] or entries
        _refuse_if_not_loading(self.model, entries)
        return False

    def signature(self, ask: Ask, described: Signature) -> Signature:
        metadata = self.fetch(ask, "metadata")
        # A Loadstone node's own description says more than its metadata can.
        if not metadata.get("inputs") or metadata.get("platform") == "loadstone":
            return described.with_outputs(self.options.outputs)
        config = self._config(ask)
        self._is_ensemble = "ensemble_scheduling" in config
        self._refuse_other_kinds([config, *self._steps(ask, config)])
        inputs, outputs = metadata["inputs"], metadata.get("outputs") or ()
        try:
            served = read_signature(inputs, outputs, config)
        except (KeyError, TypeError, ValueError):
            return described.with_outputs(self.options.outputs)
        served = served.with_outputs(self.options.outputs)
        refuse_unknown_types(served, inputs, outputs)
        return served

    def statistics(self, ask: Ask) -> tuple[int, ...] | None:
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            versions = self.fetch(ask, "stats")["model_stats"]
            phases = [entry["inference_stats"] for entry in versions]

            def total(field: str, *names: str) -> int:
                return sum(int(stats.get(name, {}).get(field, 0)) for stats in phases for name in names)

            # An ensemble's requests wait in its steps, which shows only in the whole time of their success.
            unexplained = total("ns", "success") - total("ns", *_COMPUTE, "cache_hit", "cache_miss")
            queue = max(total("ns", "queue"), unexplained)
            totals = total("count", "success"), queue, total("ns", *_COMPUTE), total("count", "cache_hit")
            # It counts each request as a batch, too, whatever its steps make of them.
            if self._is_ensemble:
                return totals
            items = sum(int(entry.get("inference_count", 0)) for entry in versions)
            return *totals, items, sum(int(entry.get("execution_count", 0)) for entry in versions)
        return None

    def _index(self, ask: Ask) -> list[_IndexEntry]:
        models: list[_IndexEntry] = self.fetch(ask, "index").get("models", [])
        return [entry for entry in models if isinstance(entry, dict)]

    def _only_model(self, ask: Ask) -> str:
        known = _names(self._index(ask))
        if len(known) == 1:
            return known[0]
        choice = "If it speaks another protocol, add --protocol: `http` is for an endpoint of your own"
        if known:
            choice = f"It has {', '.join(known)}"
        raise InputError(f"KServe needs the model's name on this server. Add --model NAME. {choice}.")

    def _config(self, ask: Ask, step: str | None = None) -> ModelConfig:
        document = self.fetch(ask, "config", step)
        # Over gRPC it comes wrapped.
        config: ModelConfig = document.get("config", document)
        return config

    def _steps(self, ask: Ask, config: ModelConfig) -> Iterator[ModelConfig]:
        """Yields the config of each model within an ensemble."""
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            yield (inner := self._config(ask, step["model_name"]))
            yield from self._steps(ask, inner)

    def _refuse_other_kinds(self, configs: list[ModelConfig]) -> None:
        for config in configs:
            if config.get("model_transaction_policy", {}).get("decoupled"):
                raise InputError(
                    f"'{config.get('name')}' is a decoupled model, which answers only Triton's streaming call. "
                    "Loadstone does not support those. Choose another with --model."
                )
        for config in configs:
            if "sequence_batching" in config:
                raise NeedsReadyMadeError(
                    f"'{config.get('name')}' is a sequence model, and Loadstone does not support sequences. "
                    "It can send requests that hold their own sequence_id and flags, with dataset.kind: requests."
                )


def _names(listed: list[_IndexEntry]) -> list[str]:
    return list(dict.fromkeys(str(entry.get("name")) for entry in listed))


def _refuse_if_not_loading(model: str, entries: list[_IndexEntry]) -> None:
    """Raises RunError if the index shows that waiting for this model would not help."""
    if not entries:
        return
    # Triton gives no state to a model that it was not asked to load, or whose config it could not read.
    if not any(entry.get("state") for entry in entries):
        raise RunError(
            f"'{model}' is in its repository, but is not loaded. Load it, or see the server's log for a fault in "
            "its config."
        )
    if not all(entry.get("state") == "UNAVAILABLE" and entry.get("reason") for entry in entries):
        return
    failures = [entry["reason"] for entry in entries if entry["reason"] != "unloaded"]
    if not failures:
        raise RunError(f"'{model}' has been unloaded. Load it again, or choose another model or version.")
    raise RunError(f"'{model}' failed to load. Mend it on the server, which says: {_one_line(failures[0])}")


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_REASON_LENGTH]
