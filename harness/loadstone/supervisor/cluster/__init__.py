"""Places nodes and workers on a Ray cluster."""
