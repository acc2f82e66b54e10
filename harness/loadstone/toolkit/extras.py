"""Checks that optional dependencies are installed, and finds their versions."""

import shlex
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, version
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


def installed_version(name: str) -> str | None:
    """Returns the version of this distribution, or of one that supplies such a module, as onnxruntime-gpu does."""
    try:
        return version(name)
    except PackageNotFoundError:
        # Listing every distribution's modules is slow, so it waits until the module is known to be there.
        suppliers = packages_distributions().get(name) if _installed(name) else None
        return version(suppliers[0]) if suppliers else None


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False
