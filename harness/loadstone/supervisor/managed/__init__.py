"""Starts the server that `nodes.command` names, watches it, and stops it."""
