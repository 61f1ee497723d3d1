"""Storage, and the queue of local arithmetic that has yet to run. Nothing here communicates."""
