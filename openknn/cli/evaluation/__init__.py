"""What to expect of a model on the user's own data."""
