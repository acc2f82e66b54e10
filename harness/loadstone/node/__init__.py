"""A SUT node: an HTTP front on the engine."""
