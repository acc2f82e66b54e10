"""Holds what the tasks share. A task is one kind of Hugging Face model, whichever runtime runs it."""
