"""Traces a trial, and adds up where its time went."""
