"""What `nox -s update-data` runs. None of it is installed with tfmatrix."""
