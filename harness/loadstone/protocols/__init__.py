"""Writes and reads each wire format. Nothing here knows of load, retries or sockets."""
