"""Holds the services that packages share: the plugin registry, the cache, files, tables, TLS and child processes."""
