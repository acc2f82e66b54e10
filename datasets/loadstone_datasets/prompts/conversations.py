"""Works out which of a row's values make up its conversation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from loadstone_datasets.prompts.messages import Exchange, is_blank, split_exchanges, whole_request
from loadstone_datasets.prompts.rows import CEILING_KEYS, CONVERSATION_KEYS, EXACT_KEYS, PROMPT_KEYS, Row

_REFERENCE_KEYS = ("completion", "response", "output", "answer", "reference")
_SYSTEM_KEYS = ("system", "system_prompt")
# Beside `messages`, any other key is the data set's own, such as an id.
_REQUEST_KEYS = ("tool_choice", "parallel_tool_calls", "response_format", "temperature", "top_p", "stop")
_BATCH_ROUTES = ("/completions", "/embeddings")
_BATCH_TEXT_KEYS = ("messages", "prompt", "input")
_NOT_PASSED_ON = {"model", "stream", "stream_options", *_BATCH_TEXT_KEYS, *CEILING_KEYS}


@dataclass(frozen=True, slots=True)
class Conversation:
    row: Row
    # Empty for a row that asks nothing.
    exchanges: list[Exchange]
    # The row's own limit, and whether a reply must reach it.
    output_tokens: int | None = None
    exact: bool = False
    body: Mapping[str, Any] = field(default_factory=dict)


def holds_text(row: Row) -> bool:
    return row.key(*PROMPT_KEYS) is not None or _conversation_key(row) is not None


class ConversationReader:
    def __init__(self, text_key: str | None, image_key: str | None, warn: Callable[[str], None]) -> None:
        self._text_key, self._image_key = text_key, image_key
        self._warn_once = cache(warn)

    def read(self, row: Row) -> list[Conversation]:
        if self._text_key is None and isinstance(row.values.get("body"), dict):
            return self._batch_requests(row)
        key = self._key(row)
        if _is_list(row, key):
            exchanges, body = split_exchanges(row, row.nested(key)), _request_keys(row)
        else:
            exchanges, body = self._single(row, key), {}
        if exchanges:
            self._add_images(row, exchanges[0])
            _add_system_message(row, key, exchanges[0])
        exact = row.tokens(*EXACT_KEYS)
        return [Conversation(row, exchanges, exact or row.tokens(*CEILING_KEYS), exact is not None, body)]

    def _key(self, row: Row) -> str:
        if self._text_key is not None:
            return _named_key(row, self._text_key, "text")
        if key := _conversation_key(row):
            return key
        if usual := [key for name in PROMPT_KEYS if (key := row.key(name))]:
            others = [key for key in usual[1:] if key != _instruction_input(row, usual[0])]
            if others:
                self._warn_once(
                    f"The prompts are assumed to be in '{usual[0]}', not in '{others[0]}'. "
                    "dataset.inputs_from: {text: NAME} overrides that."
                )
            return usual[0]
        image = row.key(self._image_key) if self._image_key else None
        # pandas leaves the name of its index empty.
        rest = [key for key in row.values if key not in (image, "Unnamed: 0")]
        if len(rest) == 1 and not isinstance(row.values[rest[0]], list):
            return rest[0]
        raise row.error(
            f"none of {list(row.values)!s:.200} is a usual name for a prompt or for messages. Call one `prompt`, "
            "or name it with dataset.inputs_from: {text: NAME}."
        )

    def _single(self, row: Row, key: str) -> list[Exchange]:
        prompt = row.values[key]
        if is_blank(prompt):
            return []
        if not isinstance(prompt, str):
            raise row.error(f"'{key}' is {prompt!r:.60}, not text. Write text, or set dataset.inputs_from.text.")
        if self._text_key is None and (more := _instruction_input(row, key)) and not is_blank(row.values[more]):
            prompt = f"{prompt}\n\n{row.values[more]}"
        reference = row.get(*_REFERENCE_KEYS)
        if not isinstance(reference, str) or row.key(*_REFERENCE_KEYS) == key:
            reference = ""
        return [Exchange([{"role": "user", "content": prompt}], reference)]

    def _add_images(self, row: Row, first: Exchange) -> None:
        if self._image_key is None:
            if (key := row.key("image", "images")) and row.values[key]:
                self._warn_once(f"'{key}' is not sent. To send it, set dataset.inputs_from: {{image: {key}}}.")
            return
        images = row.values[_named_key(row, self._image_key, "image")]
        if is_blank(images):
            return
        message = next((message for message in first.messages if message["role"] == "user"), first.messages[-1])
        content = message["content"]
        parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
        sources = images if isinstance(images, list) else [images]
        message["content"] = parts + [{"type": "image_url", "image_url": {"url": source}} for source in sources]

    def _batch_requests(self, row: Row) -> list[Conversation]:
        body = row.values["body"]
        route = row.values.get("url")
        key = next((key for key in _BATCH_TEXT_KEYS if body.get(key) is not None), None)
        if key is None or (route and not str(route).rstrip("/").endswith(_BATCH_ROUTES)):
            raise row.error(
                f"the request to {route!r:.60} has {list(body)!s:.200}. Keep only those for chat, completions or "
                "embeddings, with `messages`, `prompt` or `input`."
            )
        passed_on = {name: value for name, value in body.items() if name not in _NOT_PASSED_ON}
        request = Conversation(row, [], Row(row.place, body).tokens(*CEILING_KEYS), body=passed_on)
        if key == "messages":
            return [replace(request, exchanges=whole_request(row, body[key]))]
        texts = body[key] if isinstance(body[key], list) else [body[key]]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise row.error(f"'{key}' is {body[key]!r:.60}. Write text, since token ids are not sent.")
        if len(texts) > 1:
            self._warn_once(f"Some requests list several texts in '{key}'. Each text is a sample of its own.")
        return [replace(request, exchanges=split_exchanges(row, [text])) for text in texts]


def _named_key(row: Row, name: str, role: str) -> str:
    if (key := row.key(name)) is None:
        raise row.error(f"there is no '{name}'. Set dataset.inputs_from.{role} to one of {list(row.values)!s:.200}.")
    return key


def _conversation_key(row: Row) -> str | None:
    keys = [key for name in CONVERSATION_KEYS if (key := row.key(name))]
    # A table may count a prompt's `turns`, say, without holding them.
    listed = next((key for key in keys if _is_list(row, key)), None)
    if listed or row.key(*PROMPT_KEYS):
        return listed
    return keys[0] if keys else None


def _is_list(row: Row, key: str) -> bool:
    value = row.values[key]
    if isinstance(value, str):
        return value.startswith("[") and key in map(row.key, CONVERSATION_KEYS)
    return isinstance(value, list)


def _instruction_input(row: Row, key: str) -> str | None:
    """Finds the text that an instruction is about, which Alpaca and Dolly keep apart from it."""
    return row.key("input", "context") if key == row.key("instruction") else None


def _add_system_message(row: Row, prompt_key: str, first: Exchange) -> None:
    system = row.get(*_SYSTEM_KEYS)
    is_free = row.key(*_SYSTEM_KEYS) != prompt_key and first.messages[0]["role"] != "system"
    if is_free and isinstance(system, str) and system.strip():
        first.messages.insert(0, {"role": "system", "content": system})


def _request_keys(row: Row) -> dict[str, Any]:
    body = {key: row.values[key] for key in _REQUEST_KEYS if not is_blank(row.values.get(key))}
    # In a CSV file they are text.
    body |= {key: row.nested(key) for key in body if key not in ("tool_choice", "stop")}
    if functions := row.nested("functions"):
        body["functions"] = functions
    if tools := row.nested("tools"):
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise row.error(f"'tools' is {tools!r:.60}. Write a list of objects.")
        # ShareGPT lists the bare functions.
        body["tools"] = [tool if "type" in tool else {"type": "function", "function": tool} for tool in tools]
    return body
