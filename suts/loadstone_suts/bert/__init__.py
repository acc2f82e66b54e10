"""BERT-family extractive question answering."""
