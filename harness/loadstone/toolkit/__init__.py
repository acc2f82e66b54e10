"""Services that several packages share: the plugin registry, the cache, files, TLS and child processes."""
