"""`tfmatrix run`: run a user's command in a cell's environment, and explain how it ended."""
