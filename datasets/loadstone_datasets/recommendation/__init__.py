"""Supplies data for recommenders: generated requests, Criteo, MovieLens and behaviour sequences."""
