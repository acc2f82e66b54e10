"""What the models that come from Hugging Face checkpoints share."""
