"""Parse arguments, call the API and choose the exit status."""
