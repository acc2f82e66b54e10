"""Inference benchmarks on MLCommons' LoadGen. `__init__.pyi` lists the whole public API."""

import lazy_loader

# Here, so that no library is loaded before it.
from loadstone.toolkit import opt_outs  # noqa: F401

# Importing everything would make `loadstone --help` take a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
