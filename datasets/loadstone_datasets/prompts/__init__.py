"""Supplies conversations for language models: made up, read from a file, or rebuilt from a trace."""
