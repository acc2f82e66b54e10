"""Serves a model over HTTP, as a front on the engine."""
