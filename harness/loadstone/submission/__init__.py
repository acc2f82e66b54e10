"""Describes, writes and checks MLPerf submission trees."""
