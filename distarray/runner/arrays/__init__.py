"""The large arrays of the script, and where they lie."""
