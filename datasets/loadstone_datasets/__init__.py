"""Holds the data set plugins and their scorers."""
