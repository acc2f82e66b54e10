"""MLPerf submission trees: describing, writing and checking them."""
