"""Reads the bearer token for nodes, and renews it during a run."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

from loadstone.config.network import Nodes, Secret
from loadstone.dispatch.redaction import MASK, SECRETS, redact
from loadstone.sdk.errors import InputError
from loadstone.toolkit.extras import require

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GCLOUD_FILE = "~/.config/gcloud/application_default_credentials.json"
_REREAD_SECONDS = 5.0
# For a token that comes with no expiry.
_USUAL_LIFE_SECONDS = 3600.0
# What a service account sends in exchange for a token.
_SIGNED_ASSERTION = re.compile(r"eyJ[\w.-]+")
# Gives a token, and the seconds after which to ask again.
_TokenSource: TypeAlias = Callable[[], tuple[str, float]]


def follow_token(nodes: Nodes, use: Callable[[str], None]) -> None:
    """Calls `use` now, and from a thread with each new token."""
    if nodes.google_credentials:
        _keep_fresh(_google_source(nodes.google_credentials), use)
    elif nodes.token and nodes.token.file:
        _keep_fresh(_file_source(nodes.token), use)
    elif nodes.token:
        use(nodes.token.read())


def _keep_fresh(source: _TokenSource, use: Callable[[str], None]) -> None:
    token, wait = source()
    use(token)
    threading.Thread(target=_renew, args=(source, use, token, wait), name="credentials", daemon=True).start()


def _renew(source: _TokenSource, use: Callable[[str], None], current: str, wait: float) -> None:
    while True:
        time.sleep(wait)
        try:
            token, wait = source()
        except InputError as error:
            # The old one may still be good.
            logging.getLogger("loadstone").warning("The token could not be renewed: %s", error)
            wait = min(wait, _REREAD_SECONDS)
            continue
        if token != current:
            current = token
            use(token)


def _file_source(secret: Secret) -> _TokenSource:
    return lambda: (secret.read(), _REREAD_SECONDS)


def _google_source(chosen: Path | bool) -> _TokenSource:
    require("vertex", "google.auth")
    # Not set on import with the other opt-outs: a program that calls Loadstone may get its own credentials that way.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    # Only files are looked in. The library's own search would also ask a cloud's metadata address.
    if isinstance(chosen, Path):
        file = chosen
    else:
        file = Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or _GCLOUD_FILE).expanduser()
    remedy = "Name a key file in nodes.google_credentials, or run `gcloud auth application-default login`."
    try:
        credentials: Any = google.auth.load_credentials_from_file(str(file), [_SCOPE])[0]
    except (GoogleAuthError, ValueError) as error:
        raise InputError(f"{file} holds no usable Google credentials. {remedy}") from error
    for name in ("refresh_token", "client_secret"):
        SECRETS.add(getattr(credentials, name, None) or "", name)

    def renew() -> tuple[str, float]:
        try:
            credentials.refresh(Request())
        except GoogleAuthError as error:
            said = redact(_SIGNED_ASSERTION.sub(MASK, str(error.args[0])))[:200]
            raise InputError(f"Google gave no token for {file} ({said}). {remedy}") from None
        seconds_left = _USUAL_LIFE_SECONDS
        if credentials.expiry:
            seconds_left = (credentials.expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
        return credentials.token, max(0.5, seconds_left / 2)

    return renew
