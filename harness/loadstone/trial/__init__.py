"""Plain data that crosses between processes: a trial, its records and its result."""
