"""Starts the worker and watches over its trials."""
