"""What models and data sets implement, and the tools they share."""
