"""Recommendation models. A sample is one user's request to score some candidate items."""
