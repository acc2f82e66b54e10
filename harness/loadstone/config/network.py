"""Defines the `nodes` section: where the nodes are, and how to reach them."""

import os
import re
from contextlib import suppress
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from loadstone.config.addresses import TLS_SCHEMES, node_url, without_routes
from loadstone.config.command_secrets import find_secrets, secrets_in_variables, with_variables, without_secrets
from loadstone.config.protocol_options import ProtocolOptions, own_options
from loadstone.config.query import with_values, without_values
from loadstone.config.scalars import resolve_scalars
from loadstone.config.server_command import PORT, CommandArgs, CommandWords, all_words
from loadstone.sdk.errors import InputError
from loadstone.sdk.options import InputFile, Options, key_error
from loadstone.sdk.protocol import Expect, ServerOptions
from loadstone.sdk.text_files import read_text
from loadstone.sdk.units import Auto, ByteCount, Count, PositiveDuration
from loadstone.toolkit.registry import PROTOCOLS

_DEFAULT_PROTOCOL = "kserve-http"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
# Any other name may be the secret itself, as when a shell has expanded `{env: $KEY}`.
_USUAL_VARIABLE = re.compile(r"[A-Z]+\d*(_[A-Z]*\d*)*|[a-z]+(_[a-z]+)+")
_FRAMING_HEADERS = {"content-length", "transfer-encoding", "connection", "upgrade", "expect"}


class Secret(Options):
    """Says where a secret is, so that no config or result holds it."""

    env: str | None = None
    file: InputFile | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_source(cls, value: object) -> object:
        if not isinstance(value, dict) or list(value) not in (["env"], ["file"]) or None in value.values():
            raise ValueError("say where the secret is, and not the secret itself: {env: NAME} or {file: PATH}.")
        if not re.fullmatch(r"[A-Za-z_]\w{0,63}", str(value.get("env", "unused"))):
            raise ValueError("`env` takes the name of an environment variable, and not the secret itself.")
        return value

    def read(self) -> str:
        if self.file:
            source, text = f"the file {self.file}", read_text(self.file).strip()
        else:
            variable = self.env or ""
            shown = variable if _USUAL_VARIABLE.fullmatch(variable) else "that `env` names"
            source, text = f"the environment variable {shown}", os.environ.get(variable, "").strip()
        if not text:
            raise InputError(f"{source} should hold a secret, but is unset or empty. Put the secret there.")
        if not (text.isascii() and text.isprintable()):
            raise InputError(f"{source} holds more than one line of ASCII. Leave only the secret there.")
        return text


def _header_value(value: object) -> Secret | str:
    if isinstance(value, dict):
        return Secret.model_validate(value)
    if not isinstance(value, str | int | float) or not str(value).isprintable():
        raise ValueError("a header's value is one line of text, {env: NAME} or {file: PATH}.")
    return str(value)


def _protocol_name(value: object) -> str:
    # Text is passed on as it is, since text from a file knows the folder that a plugin's path starts from.
    return PROTOCOLS.absolute(value if isinstance(value, str) else str(value))


_Urls: TypeAlias = Annotated[
    list[Annotated[str, AfterValidator(node_url)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class ClientTls(Options):
    ca: InputFile | None = None
    """The certificates to trust, in place of the system's."""
    cert: InputFile | None = None
    """A client certificate."""
    key: InputFile | None = None
    """Its private key, unless the same file holds it."""
    server_name: str | None = None
    """The name that nodes' certificates must bear, if not the URL's host."""
    verify: bool = True
    """False accepts any certificate."""


class Nodes(ServerOptions):
    urls: _Urls = Field(default_factory=list)
    """The nodes to send samples to. The model is then not loaded here."""
    local: Annotated[Count, Field(le=256)] | None = None
    """Start this many loopback nodes for the length of the command, in place of `urls`."""
    command: CommandWords = Field(default_factory=list)
    """Start this server, in place of `urls`. It is a list of words, with `{port}` where its port goes."""
    args: CommandArgs = Field(default_factory=dict)
    """Flags to add to `command`, such as `{--max-num-seqs: 64}`. True is a bare flag, and false leaves it out."""
    protocol: str = _DEFAULT_PROTOCOL
    """One that `loadstone list` shows, or a plugin. A route's whole URL implies it."""
    path: Annotated[str, Field(pattern=r"^/[!-~]*$")] | None = None
    """Send to this path and query, in place of the protocol's own. `${NAME}` in the query reads that variable."""
    batch: Annotated[Count, Field(le=65536)] = 1
    """Join this many of the data set's samples in each request. Not under `rules`."""
    batch_axis: Literal["auto", "first", "none"] = "auto"
    """Whether the first axis of another server's tensors counts items. `auto` goes by its metadata and config."""
    compression: Literal["gzip", "deflate"] | None = None
    """Compress requests with `gzip` or `deflate`."""
    max_message: ByteCount = 256 << 20
    """The largest request or reply."""
    balance: Literal["round-robin", "least-outstanding"] = "round-robin"
    """`round-robin` is strict; `least-outstanding` picks the node with the fewest requests in flight."""
    timeout: PositiveDuration = 30.0
    """How long a request may take, from the send."""
    ready_timeout: PositiveDuration = 600.0
    """How long to wait for a node that answers but is not ready, or for the server of `command`."""
    max_in_flight: Auto[Annotated[Count, Field(le=16384)]] = None
    """Requests in flight to each node. `auto` is what the node can use, or what the stated load needs."""
    token: Secret | None = None
    """A bearer token, as `{env: NAME}` or `{file: PATH}`. A file is read again every 5 s."""
    google_credentials: Annotated[bool | InputFile, Field(union_mode="left_to_right")] = False
    """A Google key file, or true for the application default one. Its token is renewed as needed."""
    headers: dict[str, Annotated[Secret | str, BeforeValidator(_header_value)]] = Field(default_factory=dict)
    """Extra headers, or gRPC metadata. Each value is text, `{env: NAME}` or `{file: PATH}`."""
    tls: ClientTls = ClientTls()

    _own_options: ProtocolOptions | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _share_out_keys(cls, value: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Has the protocol check the keys that it declares, and checks the others here."""
        # The empty section is made on import, when no plugin should be loaded.
        if not isinstance(value, dict) or not value:
            return validate(value)
        section = without_routes(value)
        common = {key: section[key] for key in section if key in cls.model_fields}
        try:
            own = own_options(_protocol_name(section.get("protocol", _DEFAULT_PROTOCOL)), section, cls.model_fields)
        except InputError:
            # The protocol cannot be found, so its keys cannot be judged. `_known_protocol` says so.
            return validate(resolve_scalars(common, cls))
        nodes = validate(resolve_scalars(common if own else section, cls))
        nodes._own_options = own
        return nodes

    @field_validator("protocol", mode="before")
    @classmethod
    def _known_protocol(cls, value: object) -> str:
        kind = _protocol_name(value)
        try:
            PROTOCOLS.find(kind)
        except InputError as error:
            raise ValueError(str(error)) from error
        return kind

    @field_validator("headers")
    @classmethod
    def _possible_headers(cls, headers: dict[str, Secret | str]) -> dict[str, Secret | str]:
        for name in headers:
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name may hold letters, digits and hyphens. Write `Name: value`.")
            if name.lower() in _FRAMING_HEADERS:
                raise key_error(name, "Loadstone sets this header itself. Remove it.")
        return headers

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.urls and self.local:
            raise key_error("local", "cannot be used with nodes.urls. Remove one.")
        if twice := next((url for url in self.urls if self.urls.count(url) > 1), None):
            raise key_error("urls", f"{twice} is listed twice. Remove one.")
        if self.batch > 1 and self.batch_axis == "none":
            raise key_error("batch", "joins samples along a batch axis, and nodes.batch_axis is none. Remove one.")
        if self.token and self.google_credentials:
            raise key_error("google_credentials", "cannot be used with nodes.token. Remove one.")
        if self.expect != Expect() and self.protocol != "http":
            raise key_error("expect", "applies only to `protocol: http`. Remove it.")
        if self.tls != ClientTls() and not self.command and not any(url.startswith(TLS_SCHEMES) for url in self.urls):
            raise key_error("tls", "is set, but no node's URL starts with https://. Add that, or remove nodes.tls.")
        return self

    @model_validator(mode="after")
    def _possible_command(self) -> Self:
        if self.command and (self.urls or self.local):
            raise key_error("command", f"cannot be used with nodes.{'urls' if self.urls else 'local'}. Remove one.")
        if self.args and not self.command:
            raise key_error("args", "adds flags to nodes.command, which is not set. Set that, or remove this.")
        if self.command and not any(PORT in word for word in all_words(self.command, self.args)):
            raise key_error(
                "command",
                f'has no {PORT}, so the server cannot be told where to listen. Add it, as in --port, "{PORT}".',
            )
        return self

    def command_words(self) -> tuple[list[str], list[str]]:
        """Gives `command` and `args` with their variables read, and any secrets in them. Never print or save these."""
        written = all_words(self.command, self.args)
        words = [with_variables(word) for word in written]
        return words, [*self._secrets(words), *secrets_in_variables(written)]

    def _secrets(self, words: list[str]) -> dict[str, str]:
        """Gives the secrets that the server is started with or sent, each with a variable that can stand for it."""
        secrets = find_secrets(words)
        for name, secret in [("token", self.token), *self.headers.items()]:
            # One that cannot be read is reported where it is needed.
            with suppress(InputError):
                if isinstance(secret, Secret):
                    secrets[secret.read()] = secret.env or "LOADSTONE_" + re.sub(r"\W", "_", name).upper()
        return secrets

    def request_path(self) -> str | None:
        """Gives `path` as it is sent. Never print or save it."""
        return with_values(self.path) if self.path else None

    def protocol_options(self) -> ServerOptions:
        """Gives what the protocol is created with: its own `Options` if it declares them, or else this section."""
        return self._own_options.checked() if self._own_options else self

    @model_serializer(mode="wrap")
    def _with_own_options(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, object]:
        section: dict[str, object] = dump(self)
        if self._own_options:
            section |= self._own_options.checked().model_dump(mode=info.mode)
        return section

    @field_serializer("command")
    def _command_without_secrets(self, command: list[str]) -> list[str] | None:
        return self._saved_words(command) or None

    @field_serializer("args")
    def _args_without_secrets(self, args: dict[str, list[str]]) -> dict[str, object] | None:
        saved = {flag: self._saved_words(values) for flag, values in args.items()}
        return {flag: values[0] if len(values) == 1 else values or True for flag, values in saved.items()} or None

    def _saved_words(self, words: list[str]) -> list[str]:
        secrets = self._secrets(all_words(self.command, self.args)) if words else {}
        return [without_secrets(word, secrets) for word in words]

    @field_serializer("path")
    def _without_query_values(self, path: str | None) -> str | None:
        return without_values(path) if path else None

    @field_serializer("headers")
    def _without_values(self, headers: dict[str, Secret | str]) -> dict[str, object]:
        # Any header may carry a credential, so a saved config asks for each in the environment.
        def reference(name: str) -> Secret:
            return Secret(env="LOADSTONE_HEADER_" + re.sub(r"\W", "_", name).upper())

        return {
            name: (value if isinstance(value, Secret) else reference(name)).model_dump(mode="json")
            for name, value in headers.items()
        }
