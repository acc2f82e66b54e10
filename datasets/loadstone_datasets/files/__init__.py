"""Reads a user's own files: JSON Lines, npz, TFRecord and ready-made requests."""
