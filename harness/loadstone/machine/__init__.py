"""Describes cores, memory and GPUs, and reads their telemetry."""
