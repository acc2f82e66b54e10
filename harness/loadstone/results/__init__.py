"""Records, verdicts and the result folder."""
