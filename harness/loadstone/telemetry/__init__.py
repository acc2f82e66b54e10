"""CPU, memory and GPU readings, taken beside the model and off its path."""
