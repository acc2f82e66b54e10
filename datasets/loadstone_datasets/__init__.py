"""Data set plugins and their scorers."""
