"""Find a model and read it."""
