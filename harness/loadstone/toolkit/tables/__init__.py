"""Reads tables: a row at a time from `rows`, or whole and by column from `table_file`."""
