"""`tfmatrix doctor`: the causes behind a log or a host's state, and their fixes."""
