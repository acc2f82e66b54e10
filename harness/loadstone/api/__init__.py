"""Offers a function for each command."""
