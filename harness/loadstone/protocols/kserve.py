"""Finds a KServe v2 server's model, and reads its metadata and statistics, over HTTP and gRPC alike."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from loadstone.protocols.kserve_codec import DTYPES
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.protocol import Ask, Protocol
from loadstone.sdk.signature import Signature, Tensor

Topic: TypeAlias = Literal["index", "metadata", "config", "stats"]

_COMPUTE = ("compute_input", "compute_infer", "compute_output")


class _TensorMetadata(TypedDict):
    name: str
    datatype: str
    # Proto JSON writes these numbers as text.
    shape: NotRequired[list[int | str]]


class KServe(Protocol):
    model = ""

    @abstractmethod
    def fetch(self, ask: Ask, topic: Topic) -> dict[str, Any]:
        """Asks for a document, and gives it as JSON would. It is empty if the server has none."""

    @abstractmethod
    def model_ready(self, ask: Ask) -> bool | None:
        """Says whether the model is ready, or gives None if the server does not know it."""

    def ready(self, ask: Ask) -> bool:
        self.model = self.options.model or self.model
        if self.model and (ready := self.model_ready(ask)):
            return True
        listed = [entry for entry in self.fetch(ask, "index").get("models", ()) if isinstance(entry, dict)]
        known = list(dict.fromkeys(str(entry.get("name")) for entry in listed))
        if not self.model and len(known) == 1:
            self.model = known[0]
            return bool(self.model_ready(ask))
        if not self.model:
            choice = f"It has {', '.join(known)}" if known else "If it speaks another protocol, add --protocol"
            raise InputError(f"KServe needs the model's name on this server. Add --model NAME. {choice}.")
        if known and self.model not in known:
            raise InputError(f"it has no model '{self.model}'. {suggest(self.model, known)}")
        if not known and ready is None:
            raise InputError(f"it has no model '{self.model}'. Check --model.")
        if version := self.options.version:
            versions = [
                entry["version"] for entry in listed if entry.get("name") == self.model and entry.get("version")
            ]
            if versions and version not in versions:
                raise InputError(f"'{self.model}' has no version {version}. Choose from: {', '.join(versions)}.")
        return False

    def signature(self, ask: Ask, described: Signature) -> Signature:
        metadata = self.fetch(ask, "metadata")
        # A Loadstone node's own description says more than its metadata can.
        if metadata.get("inputs") and metadata.get("platform") != "loadstone":
            config = self.fetch(ask, "config")
            # Over gRPC it comes wrapped.
            config = config.get("config", config)
            with suppress(KeyError, TypeError, ValueError):
                may_batch = not config or bool(config.get("max_batch_size"))
                described = _from_metadata(metadata["inputs"], metadata.get("outputs") or (), may_batch=may_batch)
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


def _from_metadata(
    inputs: Sequence[_TensorMetadata], outputs: Sequence[_TensorMetadata], *, may_batch: bool
) -> Signature:
    """Makes a signature of the tensors. `may_batch` is false if Triton's config says that it does not batch them."""
    all_start_open = all(_shape(tensor)[:1] == (-1,) for tensor in [*inputs, *outputs])
    # Triton shows a batch axis and any other open one alike.
    batched = all_start_open and (may_batch or all(len(_shape(tensor)) > 1 for tensor in inputs))

    def by_name(tensors: Sequence[_TensorMetadata]) -> dict[str, Tensor | None]:
        return {
            tensor["name"]: Tensor(
                shape=_shape(tensor)[1:] if batched else _shape(tensor), dtype=DTYPES[tensor["datatype"]]
            )
            for tensor in tensors
        }

    return Signature(inputs=by_name(inputs), outputs=by_name(outputs), batched=batched)


def _shape(tensor: _TensorMetadata) -> tuple[int, ...]:
    return tuple(map(int, tensor.get("shape", ())))
