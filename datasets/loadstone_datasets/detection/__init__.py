"""Reads and scores data for models that detect objects."""
