"""Writes result folders so that none is lost, and reads them back."""
