"""Runs samples on model instances: queue, merge, split, reassemble."""
