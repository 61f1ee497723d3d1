"""Linear algebra: stacks of matrices, tall ones, and large square ones."""
