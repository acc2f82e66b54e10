"""Declares the options of the protocol `http`, and makes its requests by them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, Self
from urllib.parse import quote

import numpy as np
from pydantic import JsonValue, field_serializer, field_validator, model_validator

from loadstone.protocols.body_template import BodyTemplate, input_value
from loadstone.protocols.http_bodies import File, as_text, json_body, multipart_body, query_text, raw_body
from loadstone.protocols.instances import nested
from loadstone.protocols.json_values import parse_json, to_json
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.options import key_error
from loadstone.sdk.protocol import JSON_HEADERS, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature

_WRITERS = {"json": json_body, "multipart": multipart_body, "raw": raw_body}
_PATH_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# A language model's special tokens, and a page's, are no secrets.
_SECRET_KEY = re.compile(
    r".*((api|access|private|secret)[_-]?key|secret|passw(or)?d|authorization|credentials?)"
    r"|(?!.*(pad|[be]os|start|stop|end|sep|unk|mask|cls|page)[_-]?token$).*token",
    re.IGNORECASE,
)
# The form field of a file that `nodes.body` does not place.
_USUAL_FIELD = "file"


class HttpOptions(ServerOptions):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    """For `http`: the method. Under GET the inputs go in the query, unless `body_format` is set."""
    body_format: Literal["json", "multipart", "raw"] | None = None
    """For `http`: `json`, `multipart` or `raw`. Without it JSON, but a file of the `requests` data set goes raw."""
    body: JsonValue = None
    """For `http`: a template, in which `"{name}"` is an input. An object that names none is added to the inputs."""

    @field_validator("method", mode="before")
    @classmethod
    def _upper_case(cls, method: object) -> object:
        return method.upper() if isinstance(method, str) else method

    @field_validator("body")
    @classmethod
    def _usable_template(cls, body: JsonValue) -> JsonValue:
        body = from_pasted_json(body)
        if not BodyTemplate(body).inputs and not isinstance(body, dict | None):
            raise ValueError('names no input. Write "{name}", in quotes, where an input goes.')
        if key := next(literal_secrets(body), None):
            raise ValueError(f"'{key}' would be saved with the results. Write {key}: {{env: NAME}}.")
        return body

    @model_validator(mode="after")
    def _body_suits_format(self) -> Self:
        if self.body_format == "raw" and not isinstance(self.body, str | None):
            raise key_error("body", 'must be text, such as "{name}", for a raw body. Change it or nodes.body_format.')
        if (self.body_format == "multipart" or self.in_query) and not isinstance(self.body, dict | None):
            raise key_error("body", 'must name the fields of the form or query, as in {file: "{image}"}.')
        return self

    @field_serializer("body")
    def _with_its_nulls(self, body: JsonValue) -> JsonValue:
        return with_its_nulls(body)

    @property
    def in_query(self) -> bool:
        return self.method == "GET" and self.body_format is None


class HttpRequests:
    """Makes the request for a sample, or for an entry of the `requests` data set."""

    def __init__(self, options: HttpOptions, path: str) -> None:
        self._options, self._path = options, path
        self._template = BodyTemplate(options.body)
        self.secrets = self._template.read_secrets()
        self._path_inputs = _PATH_PLACEHOLDER.findall(path)
        self._is_plain_json = options.body is None and options.body_format in (None, "json") and not options.in_query

    def signature(self) -> Signature:
        """Gives the inputs that the template places, so that the data is bound to them before timing."""
        inputs = self._template.inputs
        if not inputs:
            return Signature()
        only_in_path = [name for name in self._path_inputs if name not in inputs]
        return Signature(inputs=dict.fromkeys(inputs), optional=dict.fromkeys(only_in_path))

    def for_sample(self, sample: Arrays) -> Request:
        path = self._filled_path(sample)
        if self._template.inputs:
            return self._request(path, self._template.fill(sample))
        inputs = {name: array for name, array in sample.items() if name not in self._path_inputs}
        if self._options.body_format == "raw":
            if len(inputs) != 1:
                raise InputError(
                    f"a raw body holds one input, and it has {list(inputs)}. "
                    "Name one, as in nodes.body: '{name}', or change nodes.body_format"
                )
            return self._request(path, input_value(*inputs.values()))
        if self._options.body_format == "multipart" or self._options.in_query:
            fields = {name: input_value(array) for name, array in inputs.items()}
        else:
            fields = {name: nested(array[0, ...] if len(array) == 1 else array) for name, array in inputs.items()}
        if self._is_plain_json:
            return path, JSON_HEADERS, to_json(fields, list(inputs.values()))
        return self._request(path, self._with_constants(fields, sample))

    def for_json(self, body: bytes) -> Request:
        path = self._filled_path({})
        if self._is_plain_json or (self._options.body_format == "raw" and self._options.body is None):
            return path, JSON_HEADERS, body
        if self._template.inputs:
            raise InputError("it is a whole request, with no inputs for nodes.body to place. Set dataset.kind: jsonl")
        return self._request(path, self._with_constants(parse_json(body), {}))

    def for_file(self, file: File) -> Request:
        path, options = self._filled_path({}), self._options
        if inputs := self._template.inputs:
            if len(inputs) > 1:
                raise InputError(f"it is one file, and nodes.body names the inputs {inputs}. Leave only one there")
            return self._request(path, self._template.fill({inputs[0]: np.array([file], object)}))
        if options.body_format == "multipart":
            return self._request(path, self._with_constants({_USUAL_FIELD: file}, {}))
        if options.body is not None or options.in_query:
            raise InputError('it is a file, and nodes.body does not say where that goes. Write "{file}" in its place')
        if options.body_format == "json":
            return path, JSON_HEADERS, file.content
        return path, (("Content-Type", file.content_type()),), file.content

    def _request(self, path: str, document: Any) -> Request:
        if not self._options.in_query:
            content_type, content = _WRITERS[self._options.body_format or "json"](document)
            return path, (("Content-Type", content_type),), content
        if query := query_text(document):
            path += f"&{query}" if "?" in path else f"?{query}"
        return path, (), b""

    def _with_constants(self, fields: Any, sample: Arrays) -> Any:
        if self._options.body is None:
            return fields
        if not isinstance(fields, dict):
            raise InputError("it is not a JSON object, so nodes.body cannot be added to it. Remove nodes.body")
        constants = self._template.fill(sample)
        if both := [name for name in constants if name in fields]:
            raise InputError(f"it has '{both[0]}', and nodes.body has a value for that too. Remove one")
        return fields | constants

    def _filled_path(self, sample: Arrays) -> str:
        def value_of(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            if name in sample:
                return quote(as_text(input_value(sample[name])), safe="")
            # A query is sent as written, and may hold braces of its own.
            if "?" in self._path[: placeholder.start()]:
                return placeholder[0]
            raise InputError(f"the URL names the input '{name}', which it lacks. {suggest(name, sample)}")

        return _PATH_PLACEHOLDER.sub(value_of, self._path) if self._path_inputs else self._path


def from_pasted_json(body: JsonValue) -> JsonValue:
    """A body may be written as the text of its JSON."""
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    return body


def with_its_nulls(body: JsonValue) -> JsonValue:
    """Gives a body in a form for a saved config, which leaves out nulls, whereas a body's are sent."""
    text = json.dumps(body, ensure_ascii=False)
    return text if isinstance(body, dict) and "null" in text else body


def literal_secrets(body: JsonValue) -> Iterator[str]:
    """Yields the keys that are named like a credential, and have it written out."""
    if isinstance(body, list):
        for entry in body:
            yield from literal_secrets(entry)
    elif isinstance(body, dict):
        for key, value in body.items():
            if _SECRET_KEY.fullmatch(key) and isinstance(value, str) and not BodyTemplate(value).inputs:
                yield key
            yield from literal_secrets(value)
