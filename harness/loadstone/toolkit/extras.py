"""Checks that optional dependencies are installed."""

import shlex
import sys
from importlib.util import find_spec

from loadstone.sdk.errors import InputError


def require(extra: str, *modules: str) -> None:
    """Raises InputError with the install command unless the modules are there. It imports none of them."""
    if missing := [module for module in modules if not _installed(module)]:
        # Without -e, pip would replace an editable install with a frozen copy.
        editable = "" if "site-packages" in __file__ else "-e "
        raise InputError(
            f"this needs {' and '.join(missing)}, from Loadstone's '{extra}' extra. "
            f"In a Loadstone checkout, run: {shlex.quote(sys.executable)} -m pip install "
            f'-c constraints.txt {editable}".[{extra}]"'
        )


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False
