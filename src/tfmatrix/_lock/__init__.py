"""The lock file: the exact package files of every cell, and the base's digest."""
