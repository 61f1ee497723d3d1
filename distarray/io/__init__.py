"""Files. Each rank reads and writes its own part."""
