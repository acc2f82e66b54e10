"""What a plugin's author subclasses or is handed, with errors and units."""
