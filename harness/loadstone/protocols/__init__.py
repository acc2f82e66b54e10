"""Wire formats. They know tensors, and nothing of load or retries."""
