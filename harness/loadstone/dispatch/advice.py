"""What to do about a first sample that failed."""

import re

# Our own words at the start of a fault. The server's text follows them, and never decides the cause.
_STATUS = re.compile(r"(\w+): (?:HTTP|gRPC) (\w+):")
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
_OUR_MISTAKES = {
    **dict.fromkeys(("401", "403", "UNAUTHENTICATED", "PERMISSION_DENIED"), _CREDENTIALS),
    **dict.fromkeys(("413", "RESOURCE_EXHAUSTED"), _TOO_LARGE),
    **dict.fromkeys(("404", "405", "NOT_FOUND", "UNIMPLEMENTED"), _NO_ROUTE),
    **dict.fromkeys(("400", "415", "422", "INVALID_ARGUMENT"), _REFUSED),
}


def advise(fault: str, path: str, size: int) -> str:
    if fault.startswith("overloaded"):
        return _BUSY
    remedy = _mistake(fault) or "Check nodes.protocol, nodes.model, nodes.timeout and the node's log."
    # A query may hold a secret.
    return remedy.format(path=path.partition("?")[0], size=size)


def is_our_mistake(fault: str) -> bool:
    return fault.startswith("bad_request") or _mistake(fault) is not None


def _mistake(fault: str) -> str | None:
    found = _STATUS.match(fault)
    return _OUR_MISTAKES.get(found[2]) if found and found[1] != "overloaded" else None
