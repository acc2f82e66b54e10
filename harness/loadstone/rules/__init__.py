"""Holds MLPerf's rounds, benchmarks, scenarios and compliance tests as data."""
