"""Work that is done element by element, or block by block."""
