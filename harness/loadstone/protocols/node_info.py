"""What a Loadstone node says about itself."""

from typing import Any

from pydantic import BaseModel, Field

from loadstone.sdk.model import Description

INFO_PATH = "/loadstone/v1/info"
TELEMETRY_PATH = "/loadstone/v1/telemetry"


class NodeInfo(BaseModel, frozen=True):
    name: str
    ready: bool
    # The model's name in KServe routes.
    model: str
    queue_limit: int
    max_connections: int
    system: dict[str, Any]
    # The rest is known once the node is ready.
    description: Description | None = None
    fingerprint: str | None = None
    resolved: dict[str, Any] = Field(default_factory=dict)
    option_digests: dict[str, str] = Field(default_factory=dict)
    engine: dict[str, Any] = Field(default_factory=dict)
    # How many samples it takes to keep every instance busy.
    width: int = 1

    def model_summary(self) -> str:
        options = [f"{key} {value}" for key, value in self.resolved.items() if isinstance(value, str)]
        name = self.description.name if self.description else self.model
        return f"{name} ({', '.join([*options, f'fingerprint {self.fingerprint!s:.8}'])})"
