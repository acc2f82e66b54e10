"""MLPerf's rounds and benchmarks, as data."""
