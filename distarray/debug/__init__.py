"""Ways to look at distributed arrays."""
