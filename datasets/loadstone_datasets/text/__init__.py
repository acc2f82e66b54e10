"""Reads and scores data for models that take text."""
