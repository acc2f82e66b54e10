"""The process that holds the data, the target and LoadGen."""
