"""Work on axes that are labelled as in einsum."""
