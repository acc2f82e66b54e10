"""Defines the document in which a Loadstone node describes itself."""

from pydantic import BaseModel, Field, JsonValue, field_serializer, field_validator

from loadstone.sdk.model import Description
from loadstone.sdk.signature import Tensor
from loadstone.trial.engine_settings import EngineSettings

INFO_PATH = "/loadstone/v1/info"
TELEMETRY_PATH = "/loadstone/v1/telemetry"


class _ShownEngine(BaseModel):
    """Reads back what `EngineSettings.shown` writes."""

    instances: int
    threads: int
    # A word, if each sample runs whole.
    max_batch: int | str
    max_wait_ms: float
    offload_above: int | None = None

    def settings(self) -> EngineSettings:
        return EngineSettings(
            instances=self.instances,
            threads=self.threads,
            max_batch=self.max_batch if isinstance(self.max_batch, int) else 0,
            max_wait=self.max_wait_ms / 1000,
            offload_above=self.offload_above,
        )


class NodeInfo(BaseModel, frozen=True):
    name: str
    ready: bool
    # The model's name in KServe routes, or in OpenAI's if it generates tokens.
    model: str
    generates: bool = False
    queue_limit: int
    max_connections: int
    system: dict[str, JsonValue]
    # The rest is known once the node is ready.
    description: Description | None = None
    # These belong to the description's signature, where released clients would refuse them.
    optional_inputs: dict[str, Tensor | None] = Field(default_factory=dict)
    spare_outputs: tuple[str, ...] = ()
    fingerprint: str | None = None
    resolved: dict[str, JsonValue] = Field(default_factory=dict)
    option_digests: dict[str, str] = Field(default_factory=dict)
    engine: EngineSettings | None = None
    # How many samples it takes to keep every instance busy. `engine` travels without what it takes to work that out.
    width: int = 1

    @field_validator("engine", mode="plain")
    @classmethod
    def _read_engine(cls, value: object) -> EngineSettings | None:
        if isinstance(value, EngineSettings):
            return value
        return _ShownEngine.model_validate(value).settings() if value else None

    @field_serializer("engine")
    def _write_engine(self, engine: EngineSettings | None) -> object:
        return engine.shown() if engine else {}

    def served(self) -> Description | None:
        """Returns the description with its whole signature."""
        if self.description is None:
            return None
        rest = {"optional": self.optional_inputs, "spare_outputs": self.spare_outputs}
        return self.description.model_copy(update={"signature": self.description.signature.model_copy(update=rest)})

    def model_summary(self) -> str:
        options = [f"{key} {value}" for key, value in self.resolved.items() if isinstance(value, str)]
        name = self.description.name if self.description else self.model
        return f"{name} ({', '.join([*options, f'fingerprint {self.fingerprint!s:.8}'])})"
