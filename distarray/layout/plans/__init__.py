"""Plans: pure, cached functions from layouts to layouts, messages and indices."""
