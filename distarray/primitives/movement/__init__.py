"""Moving data: exchanges, redistribution, assignment and halos."""
