"""Starting the ranks, and having them repeat the calls of rank 0."""
