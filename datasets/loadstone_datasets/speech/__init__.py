"""Reads and scores data for models that transcribe speech."""
