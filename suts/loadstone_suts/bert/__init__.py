"""Answers questions with BERT, RoBERTa and their like."""
