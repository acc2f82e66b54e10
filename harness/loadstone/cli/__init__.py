"""Runs Loadstone from the command line. No other layer prints or exits."""
