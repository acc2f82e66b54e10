"""Reads images for classification, laid out as ImageNet is or as plain files."""
