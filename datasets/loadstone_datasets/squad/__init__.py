"""SQuAD v1.1, featurised and scored as MLPerf does."""
