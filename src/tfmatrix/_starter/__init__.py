"""Files for a user to start from. Pure."""
