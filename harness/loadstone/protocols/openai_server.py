"""Holds what OpenAI's routes share: their options, and finding the model."""

from contextlib import suppress
from typing import ClassVar

from pydantic import Field, JsonValue, field_serializer, field_validator

from loadstone.protocols.http_requests import from_pasted_json, literal_secrets, with_its_nulls
from loadstone.protocols.json_values import parse_object
from loadstone.sdk.errors import InputError
from loadstone.sdk.protocol import Ask, Protocol, ServerOptions

# For each key that Loadstone writes itself, where it is set.
_OUR_KEYS = {
    "model": "nodes.model",
    "stream": "nodes.stream",
    **dict.fromkeys(("messages", "prompt", "input", "file"), "dataset"),
}
_MOST_MODELS_SHOWN = 10


class OpenAiOptions(ServerOptions):
    body: dict[str, JsonValue] = Field(default_factory=dict)
    """For `openai-*`: keys to merge into each request, such as `{temperature: 0}`."""

    @field_validator("body", mode="before")
    @classmethod
    def _pasted_json(cls, body: JsonValue) -> JsonValue:
        return from_pasted_json(body)

    @field_validator("body")
    @classmethod
    def _mergeable(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in body.keys() & _OUR_KEYS.keys():
            raise ValueError(f"Loadstone writes '{key}' itself. Set {_OUR_KEYS[key]} instead.")
        if secret := next(literal_secrets(body), None):
            raise ValueError(f"'{secret}' would be saved with the results. Use nodes.token or nodes.headers.")
        return body

    @field_serializer("body")
    def _with_its_nulls(self, body: dict[str, JsonValue]) -> JsonValue:
        return with_its_nulls(body)


class OpenAiServer(Protocol):
    Options = OpenAiOptions
    options: OpenAiOptions
    # After `/v1`.
    route: ClassVar[str]
    # The kind of model that is behind it, unless that is a language model.
    task: ClassVar[str | None] = None

    def __init__(self, options: OpenAiOptions, path: str | None = None) -> None:
        """It is given `nodes.path`, since the list of models lies beside that."""
        super().__init__(options)
        self.path = path or f"/v1{self.route}"
        self.model = options.model or ""
        self._listed: list[str] = []

    def ready(self, ask: Ask) -> bool:
        root, route, query = self.path.rpartition(self.route)
        models_path = f"{root}/models{query}" if route else "/v1/models"
        status, body = ask("GET", models_path)
        # llama.cpp answers so while it loads.
        if status == 503:
            return False
        with suppress(InputError, KeyError, TypeError):
            self._listed = list(dict.fromkeys(str(entry["id"]) for entry in parse_object(body)["data"]))
        if self.model:
            return True
        if len(self._listed) != 1:
            found = self.listing() or f"{models_path.partition('?')[0]} names no model (HTTP {status})."
            raise InputError(f"the model to ask for is not known. {found} Name one with --model.")
        self.model = self._listed[0]
        return True

    def listing(self) -> str:
        """Gives a sentence on the server's models, if it lists any."""
        more = ", ..." if len(self._listed) > _MOST_MODELS_SHOWN else "."
        return f"It lists {', '.join(self._listed[:_MOST_MODELS_SHOWN])}{more}" if self._listed else ""
