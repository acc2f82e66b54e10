"""What KServe v2's two clients share: finding the model, and reading its metadata and statistics."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from loadstone.protocols.kserve_codec import DTYPES
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.protocol import Ask, Protocol
from loadstone.sdk.signature import Signature, Tensor

_COMPUTE = ("compute_input", "compute_infer", "compute_output")


class KServe(Protocol):
    model = ""

    @abstractmethod
    def fetch(self, ask: Ask, topic: str) -> dict[str, Any]:
        """The `index`, `metadata`, `config` or `stats` as JSON would give it. Empty if the server has none."""

    @abstractmethod
    def model_ready(self, ask: Ask) -> bool | None:
        """None if the server does not know the model."""

    def ready(self, ask: Ask) -> bool:
        self.model = self.options.model or self.model
        if self.model and (ready := self.model_ready(ask)):
            return True
        listed = self.fetch(ask, "index").get("models", ())
        known = list(dict.fromkeys(str(entry.get("name")) for entry in listed if isinstance(entry, dict)))
        if not self.model and len(known) == 1:
            self.model = known[0]
            return bool(self.model_ready(ask))
        if not self.model:
            choice = f"It has {', '.join(known)}" if known else "If it speaks another protocol, add --protocol"
            raise InputError(f"KServe needs the model's name on this server. Add --model NAME. {choice}.")
        if (known and self.model not in known) or (ready is None and not known):
            raise InputError(
                f"it has no model '{self.model}'. {suggest(self.model, known) if known else 'Check --model.'}"
            )
        if (
            (version := self.options.version)
            and known
            and (versions := self._versions(listed))
            and version not in versions
        ):
            raise InputError(f"'{self.model}' has no version {version}. Choose from: {', '.join(versions)}.")
        return False

    def signature(self, ask: Ask, described: Signature) -> Signature:
        metadata = self.fetch(ask, "metadata")
        # A Loadstone node's own description says more than its metadata can.
        if metadata.get("inputs") and metadata.get("platform") != "loadstone":
            config = self.fetch(ask, "config")
            with suppress(KeyError, TypeError, ValueError):
                described = _from_metadata(metadata, config.get("config", config))
        return described.with_outputs(self.options.outputs)

    def statistics(self, ask: Ask) -> tuple[int, ...] | None:
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            versions = [entry["inference_stats"] for entry in self.fetch(ask, "stats")["model_stats"]]

            def total(field: str, *phases: str) -> int:
                return sum(int(stats.get(phase, {}).get(field, 0)) for stats in versions for phase in phases)

            # An ensemble's requests wait in its steps, which shows only in the whole time of their success.
            unexplained = total("ns", "success") - total("ns", *_COMPUTE, "cache_hit", "cache_miss")
            queue = max(total("ns", "queue"), unexplained)
            return total("count", "success"), queue, total("ns", *_COMPUTE), total("count", "cache_hit")
        return None

    def _versions(self, listed: list[dict[str, Any]]) -> list[str]:
        return [entry["version"] for entry in listed if entry.get("name") == self.model and entry.get("version")]


def _from_metadata(metadata: Mapping[str, Any], config: Mapping[str, Any]) -> Signature:
    sides = {
        side: [(tensor, [*map(int, tensor.get("shape", ()))]) for tensor in metadata.get(side) or ()]
        for side in ("inputs", "outputs")
    }
    batched = all(shape[:1] == [-1] for tensors in sides.values() for _, shape in tensors)
    # Triton shows a batch axis and any other open one alike.
    batched = batched and (
        not config or bool(config.get("max_batch_size")) or all(len(shape) > 1 for _, shape in sides["inputs"])
    )
    inputs, outputs = (
        {
            tensor["name"]: Tensor(shape=tuple(shape[batched:]), dtype=DTYPES[tensor["datatype"]])
            for tensor, shape in tensors
        }
        for tensors in sides.values()
    )
    return Signature(inputs={**inputs}, outputs={**outputs}, batched=batched)
