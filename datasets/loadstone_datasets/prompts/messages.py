"""Turns OpenAI's messages, ShareGPT's and MT-Bench's turns into the requests of one conversation."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from loadstone_datasets.prompts.rows import Row

Message: TypeAlias = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
    **{role: role for role in ("system", "developer", "tool", "function")},
}
# ShareGPT writes a tool's call and its result as text, without the ids that a server needs to take them as such.
_TOOL_TEXT_ROLES = {"function_call": "assistant", "observation": "user", "tool": "user"}
_TOOL_KEYS = ("tool_calls", "tool_call_id", "function_call")


@dataclass(slots=True)
class Exchange:
    """Holds what one request adds, and the reply that the file gives to it."""

    messages: list[Message]
    reference: str = ""


def split_exchanges(row: Row, entries: list[Any]) -> list[Exchange]:
    """Starts a request at each user's message, so that the server's own replies can come between them.

    Returns none for a conversation that lacks a prompt.
    """
    entries = [each for entry in entries for each in _as_messages(row, entry)]
    messages = [_message(row, entry) for entry in entries]
    if any(map(_is_tool_use, entries)):
        # The server would not make the calls that the recorded results answer.
        if messages[-1]["role"] == "assistant":
            return [Exchange(messages[:-1], text_in(messages[-1]))] if messages[:-1] else []
        return [Exchange(messages)]
    exchanges: list[Exchange] = []
    waiting: list[Message] = []
    for message in messages:
        if is_blank(message["content"]):
            if message["role"] == "user":
                # The later turns would make no sense without this one.
                return []
        elif message["role"] == "user":
            exchanges.append(Exchange([*waiting, message]))
            waiting = []
        elif message["role"] != "assistant":
            waiting.append(message)
        elif exchanges and not exchanges[-1].reference:
            exchanges[-1].reference = text_in(message)
    return exchanges


def whole_request(row: Row, entries: Any) -> list[Exchange]:
    """Takes a request's messages as they are, unless all are blank."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries) or not entries:
        raise row.error(f"'messages' is {entries!r:.60}. Write a list of objects with a `role` and a `content`.")
    messages = [entry | _message(row, entry) for entry in entries]
    return [] if all(is_blank(message["content"]) for message in messages) else [Exchange(messages)]


def text_in(message: Message) -> str:
    content = message["content"] or ""
    if isinstance(content, str):
        return content
    return "\n\n".join(part["text"] for part in content if part["type"] == "text")


def is_blank(content: Any) -> bool:
    return content is None or content == [] or (isinstance(content, str) and not content.strip())


def _as_messages(row: Row, entry: Any) -> list[Message]:
    if isinstance(entry, str):
        return [{"role": "user", "content": entry}]
    if not isinstance(entry, dict):
        raise row.error(f"{entry!r:.60} is not a message. Write an object with a `role` and a `content`.")
    if _speaker(entry) is None:
        # One object may hold a question and its answer, each under its speaker's name.
        pair = [{"role": key, "content": entry[key]} for key in _ROLES if key in entry]
        return sorted(pair, key=lambda message: message["role"] != "system") or [entry]
    return [entry]


def _speaker(entry: Message) -> str | None:
    speaker = entry.get("role") or entry.get("from") or entry.get("speaker")
    return None if speaker is None else str(speaker).strip().lower()


def _is_tool_use(entry: Message) -> bool:
    return _speaker(entry) in (*_TOOL_TEXT_ROLES, "function") or any(entry.get(key) for key in _TOOL_KEYS)


def _message(row: Row, entry: Message) -> Message:
    speaker = _speaker(entry) or ""
    roles = _ROLES if entry.get("role") == "tool" else _ROLES | _TOOL_TEXT_ROLES
    if speaker not in roles:
        raise row.error(f"the message {entry!r:.80} has no known role. Use system, user, assistant or tool.")
    key = next((key for key in ("content", "value", "text") if key in entry), None)
    if key is None and not _is_tool_use(entry):
        raise row.error(f"the message {entry!r:.80} has no `content`. Add it.")
    kept = {name: entry[name] for name in ("name", *_TOOL_KEYS) if entry.get(name)}
    return {"role": roles[speaker], "content": _content(row, entry[key] if key else None), **kept}


def _content(row: Row, content: Any) -> Any:
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise row.error(f"a message's content is {content!r:.60}. Write text, or a list of parts.")
    for part in content:
        has_type = isinstance(part, dict) and isinstance(part.get("type"), str)
        if not has_type or (part["type"] == "text" and not isinstance(part.get("text"), str)):
            raise row.error(f'{part!r:.60} is not a part of a message. Write {{"type": "text", "text": "..."}}, say.')
    return content
