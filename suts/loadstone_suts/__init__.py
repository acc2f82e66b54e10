"""Holds the built-in model plugins."""

# It switches telemetry off, which must come before any module here imports a runtime.
import loadstone  # noqa: F401
