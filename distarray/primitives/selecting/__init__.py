"""Selection by masks and by arrays of indices."""
