"""Sends samples to nodes. It is what MLPerf calls the QDL."""
