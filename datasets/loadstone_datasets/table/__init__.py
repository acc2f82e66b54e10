"""Feeds a model from the columns of a CSV, TSV, Parquet or JSON Lines file."""
