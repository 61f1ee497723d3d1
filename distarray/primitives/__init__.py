"""The mechanisms, on blocks and layouts. They know nothing of NumPy's signatures."""
