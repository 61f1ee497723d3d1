"""What some libraries need beyond Python's own files. Each file leans on one's insides."""
