"""Featurises and scores SQuAD v1.1 as MLPerf does."""
