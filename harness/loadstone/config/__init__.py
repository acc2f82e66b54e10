"""Turns YAML, presets and flags into one checked config."""
