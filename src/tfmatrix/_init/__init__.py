"""Read a repository, and write the matrix file that suits it."""
