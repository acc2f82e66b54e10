"""Says what to do about a first sample that failed."""

from loadstone.protocols.openai_server import OpenAiServer
from loadstone.protocols.plain_http import PlainHttp
from loadstone.sdk.protocol import Protocol, Request
from loadstone.trial.fault import Fault, Status

_CREDENTIALS = "It refused our credentials. Check nodes.token, nodes.headers and nodes.google_credentials."
_TOO_LARGE = (
    "The payload, of {size:,} bytes, is over a limit. Lower the batch size, or raise the server's limit "
    "and nodes.max_message."
)
_NO_ROUTE = "It has no such route or model as {path}. Check --protocol, --model and the URL."
_REFUSED = (
    "It refused the request. Compare the shapes above with what it takes; `bind` renames inputs, and "
    "dataset.inputs types them."
)
_BUSY = "It is busy, or limits our rate. Try again when it is idle, or check its quota."
_GENERAL = "Check nodes.protocol, nodes.model, nodes.timeout and the node's log."
# By the HTTP status or gRPC code with which a server says that the request was at fault.
_OUR_MISTAKES = {
    **dict.fromkeys(("401", "403", "UNAUTHENTICATED", "PERMISSION_DENIED"), _CREDENTIALS),
    **dict.fromkeys(("413", "RESOURCE_EXHAUSTED"), _TOO_LARGE),
    **dict.fromkeys(("404", "405", "NOT_FOUND", "UNIMPLEMENTED"), _NO_ROUTE),
    **dict.fromkeys(("400", "415", "422", "INVALID_ARGUMENT"), _REFUSED),
}
_REFUSED_BODY = (
    "It refused the request, which went as {form}. nodes.body lays the inputs out and names them, "
    'as in {{file: "{{image}}"}}; nodes.body_format is json, multipart or raw; nodes.headers.content-type relabels it.'
)
# The same, where the user lays the request out.
_PLAIN_HTTP_MISTAKES = {
    **dict.fromkeys(("400", "415", "422"), _REFUSED_BODY),
    **dict.fromkeys(("301", "302", "307", "308"), "It redirects {path}. Check the URL's scheme and its last slash."),
    "404": "It has no such route or model as {path}. Check the URL.",
    "405": "It takes no {method} at {path}. Set nodes.method.",
    "500": "It failed on the request, which went as {form}. See its log, and check nodes.body and nodes.body_format.",
}
_REFUSED_PROMPT = (
    "That was the longest prompt. If it and its output pass the model's context, lower dataset.input_tokens, "
    "dataset.output_tokens or, for a file, dataset.max_input_tokens. Otherwise check --model and nodes.body."
)
_UNREAD_REPLY = "Check nodes.expect, bind.outputs and the node's log."


def advise(fault: Fault, protocol: Protocol, request: Request) -> str:
    if fault.status is Status.OVERLOADED:
        return _BUSY
    remedy = _OUR_MISTAKES.get(fault.code or "", _GENERAL)
    if isinstance(protocol, PlainHttp):
        remedy = (
            _UNREAD_REPLY if fault.status is Status.BAD_REPLY else _PLAIN_HTTP_MISTAKES.get(fault.code or "", remedy)
        )
    elif isinstance(protocol, OpenAiServer) and fault.code in ("400", "422"):
        remedy = _REFUSED_PROMPT
    path, headers, body = request
    form = dict(headers).get("Content-Type", "a query").partition(";")[0]
    # A query may hold a secret.
    return remedy.format(path=path.partition("?")[0], size=len(body), form=form, method=protocol.http_method)


def is_our_mistake(fault: Fault) -> bool:
    if fault.status is Status.OVERLOADED:
        return False
    return fault.status is Status.BAD_REQUEST or fault.code in _OUR_MISTAKES
