"""Holds the recommendation models. A sample is one user with some candidate items to score."""
