"""What to do about a first sample that failed."""

import re

# The first that matches the fault.
_REMEDIES = {
    r"HTTP 40[13]|UNAUTHENTICATED|PERMISSION_DENIED": (
        "It refused our credentials. Check nodes.token, nodes.headers and nodes.google_credentials."
    ),
    r"HTTP 413|larger than max|exceeds? .*(size|limit)|max_message": (
        "The payload, of {size:,} bytes, is over a limit. Lower the batch size, or raise the server's limit "
        "and nodes.max_message."
    ),
    r"HTTP 40[45]|NOT_FOUND|UNIMPLEMENTED": (
        "It has no such route or model as {path}. Check --protocol, --model and the URL."
    ),
    r"HTTP 4(00|15|22)|INVALID_ARGUMENT": (
        "It refused the request. Compare the shapes above with what it takes; `bind` renames inputs, and "
        "dataset.inputs types them."
    ),
}


def advise(fault: str, path: str, size: int) -> str:
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, fault)), None)
    return (remedy or "Check nodes.protocol, nodes.model, nodes.timeout and the node's log.").format(
        path=path, size=size
    )


def is_our_mistake(fault: str) -> bool:
    return fault.startswith("bad_request") or any(re.search(sign, fault) for sign in _REMEDIES)
