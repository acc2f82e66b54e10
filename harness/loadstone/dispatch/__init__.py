"""The QDL: sends samples to nodes."""
