"""Runs Loadstone from the command line. No other layer prints or exits.

Whatever only some commands need is imported where it is used, so that `--help` and a config's mistake come quickly.
"""
