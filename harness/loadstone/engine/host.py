"""Creates and loads a model and its accelerator pool, and starts their engines, for a local run or a node."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from loadstone.config.choice import Choice
from loadstone.config.schema import EngineOptions, Offload
from loadstone.engine.engine import Engine, InlineEngine
from loadstone.engine.instance import open_instance, overrides
from loadstone.engine.offload import Offloading
from loadstone.engine.padding import Padding
from loadstone.engine.sizing import size_engine
from loadstone.machine.nvml import gpu_uuids
from loadstone.machine.resources import available_memory
from loadstone.sdk.errors import InputError
from loadstone.sdk.model import Model, Placement
from loadstone.sdk.signature import Arrays
from loadstone.sdk.units import byte_size
from loadstone.toolkit.registry import MODELS
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.target import Target

SAMPLES_TO_TRY = 16
_PADDED_BATCH = 32
_PADDING_ASSUMED = (
    "The padding is assumed to change no answer. It changed none that was tried, but the model gives no floats, in "
    "which a small change would show. Compare the accuracy without engine.pad."
)
_STAND_IN = "The accelerator pool is a stand-in that waits by a latency table, so this is a what-if, not a measurement."


class Host:
    def __init__(self, choice: Choice, engine: EngineOptions | None = None, memory: int | None = None) -> None:
        """Check all that needs no weights. `memory` is this process's share, if it has to share."""
        self._choice = choice
        self._options = engine or EngineOptions()
        offload = self._options.offload
        self.model: Model = (choice.on_device("cpu") if offload else choice).create()
        self._pool: Host | None = None
        self._fingerprint: str | None = None
        self._ask_model()
        if offload:
            self._pool = Host(self._pool_choice(offload))
            self._note_pool()
        needed = self.resources.memory + (self._pool.resources.memory if self._pool else 0)
        if needed > (free := memory or available_memory()):
            raise InputError(
                f"{self.description.name} needs about {byte_size(needed)} of memory, and {byte_size(free)} is free "
                f"for it. {self.resources.memory_remedy}, or free some memory."
            )

    def load(self) -> str:
        """Load the weights if that is still to do, and return the model's fingerprint."""
        if self._fingerprint is not None:
            return self._fingerprint
        began = time.perf_counter()
        self.model.load()
        self.load_seconds = time.perf_counter() - began
        if self._pool:
            self._pool.load()
        self._fingerprint = self.model.fingerprint() or self._choice.fingerprint()
        return self._fingerprint

    @property
    def makes_guesses(self) -> bool:
        return overrides(self.model, "try_out") or self.padding is not None

    def try_out(self, samples: Sequence[Arrays]) -> None:
        """Load the model, let it check its guesses on these samples, and take in what it then says of itself."""
        self.load()
        if self.padding:
            samples = list(map(self.padding.with_mask, samples))
        self.model.try_out(samples[:SAMPLES_TO_TRY])
        self._ask_model()
        if self.padding:
            placement = Placement(self.resources.devices[0], threads=1, instances=1)
            predict = open_instance(self.model, self.description.signature, placement)
            self.padding.try_out(lambda batch: predict(self.model.feed(batch)), samples)
            if self.padding.checks_only_choices:
                self._add_caveat(_PADDING_ASSUMED)
        if self._pool:
            self._pool.try_out(samples)
            self._note_pool()

    @property
    def gpus(self) -> tuple[str, ...]:
        return gpu_uuids(self.resources.devices) + (self._pool.gpus if self._pool else ())

    def start(
        self, settings: EngineSettings, *, isolate_failures: bool = False, abandoned: Collection[int] = ()
    ) -> Target:
        signature = self.description.signature
        new_engine = partial(
            InlineEngine if settings.inline else Engine,
            isolate_failures=isolate_failures,
            abandoned=abandoned,
            padding=self.padding,
        )
        engine = new_engine(self.model, signature, self.resources, settings)
        if self._pool is None:
            return engine
        pool = self._pool
        # A thread count is the whole process's in some frameworks, so the pool must not ask for another.
        sized = replace(size_engine(EngineOptions(), pool.resources, 1, None), threads=settings.threads)
        accelerator = new_engine(pool.model, signature, pool.resources, sized)
        return Offloading(engine, accelerator, settings.offload_above or 0)

    def _ask_model(self) -> None:
        self.resources = self.model.resources()
        self.description = self.model.describe()
        self.padding: Padding | None = None
        options, signature = self._options, self.description.signature
        if options.pad is None and options.pad_mask is None:
            return
        if not signature.batched:
            raise InputError(
                f"engine.pad: {self.description.name} has no batch axis, so nothing can be batched. Remove the key."
            )
        self.padding = Padding(options.pad or 0, options.pad_mask, signature)
        self.description = self.description.model_copy(update={"signature": self.padding.offered(signature)})
        if self.resources.best_batch is None and self.resources.batch_limit is None:
            # To ask for padding is to ask for batches.
            self.resources = replace(self.resources, best_batch=_PADDED_BATCH)

    def _add_caveat(self, caveat: str) -> None:
        self.description = self.description.model_copy(update={"caveats": [*self.description.caveats, caveat]})

    def _note_pool(self) -> None:
        assert self._options.offload and self._pool
        pool: object = list(self._pool.resources.devices)
        if self._options.offload.latency_table:
            pool = "stand-in"
            self._add_caveat(_STAND_IN)
        self.resources = replace(self.resources, resolved={**self.resources.resolved, "pool": pool})

    def _pool_choice(self, offload: Offload) -> Choice:
        if offload.latency_table:
            written = offload.model_dump(mode="json", include={"latency_table"})
            outputs = {name: tensor for name, tensor in self.description.signature.outputs.items() if tensor}
            return Choice(MODELS, "synthetic", {**written, "outputs": outputs})
        if not self._choice.has_device:
            raise InputError(f"engine.offload: {self._choice.kind} has no `device`. Set engine.offload.latency_table.")
        try:
            choice = self._choice.on_device(offload.device)
            choice.create().resources()
        except (InputError, ValueError) as error:
            raise InputError(
                f"engine.offload: the pool cannot run on {offload.device} ({str(error).split('. ')[0]}). "
                "Name a GPU in engine.offload.device, or a stand-in in engine.offload.latency_table."
            ) from error
        return choice
