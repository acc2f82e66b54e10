"""Nodes and workers on a Ray cluster. Ray places them and ends them, and is never in the timed path."""
