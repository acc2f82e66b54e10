"""Hugging Face image classifiers."""
