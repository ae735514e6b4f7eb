"""Make a cell's environment ready for a command. That is slow, so a warm `run` imports none of it."""
