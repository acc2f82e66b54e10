"""Answers questions with checkpoints of the BERT family."""
