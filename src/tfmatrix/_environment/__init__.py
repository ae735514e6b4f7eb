"""The three kinds of environment that a cell runs in, and how a command is started in each."""
