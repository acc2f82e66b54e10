"""Holds the engine's settings, once every `auto` is a number."""

from dataclasses import asdict, dataclass, replace

from loadstone.config.schema import WHOLE_SAMPLE
from loadstone.trial.generation_settings import GenerationSettings


@dataclass(frozen=True)
class EngineSettings:
    instances: int = 1
    threads: int = 1
    # 0 runs each sample whole and alone.
    max_batch: int = 0
    max_wait: float = 0.0
    # Samples of more items than this go to the accelerator pool, if there is one.
    offload_above: int | None = None
    sample_items: int = 1
    # Only for a language model, whose slots count as instances.
    generation: GenerationSettings | None = None
    # The one instance runs on the thread that submits, since that has nothing else to do until the answer comes.
    inline: bool = False

    def for_one_query_at_a_time(self) -> "EngineSettings":
        alone = self.instances == 1 and not self.max_wait and self.offload_above is None and not self.generation
        return replace(self, inline=alone)

    @property
    def width(self) -> int:
        """Estimate how many samples it takes to keep every instance busy."""
        return self.instances * max(1, min(self.max_batch // self.sample_items, 1024))

    def shown(self) -> dict[str, object]:
        """Give the settings as results and a node's description state them."""
        shown: dict[str, object] = {
            "instances": self.instances,
            "threads": self.threads,
            "max_batch": self.max_batch or WHOLE_SAMPLE,
            "max_wait_ms": self.max_wait * 1000,
        }
        if self.offload_above is not None:
            shown["offload_above"] = self.offload_above
        if self.generation:
            shown["generation"] = asdict(self.generation)
        return shown
