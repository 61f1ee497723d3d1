"""Random arrays whose values depend on the seed alone, not on rank count or layout."""
