"""On-disk formats: the cache and the run directory."""
