"""Says what to do about a first sample that failed."""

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


def advise(fault: Fault, path: str, size: int) -> str:
    if fault.status is Status.OVERLOADED:
        return _BUSY
    remedy = _OUR_MISTAKES.get(fault.code or "", _GENERAL)
    # A query may hold a secret.
    return remedy.format(path=path.partition("?")[0], size=size)


def is_our_mistake(fault: Fault) -> bool:
    if fault.status is Status.OVERLOADED:
        return False
    return fault.status is Status.BAD_REQUEST or fault.code in _OUR_MISTAKES
