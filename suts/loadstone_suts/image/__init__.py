"""Classifies images with Hugging Face checkpoints."""
