"""What really happened: layers on a device, an engine start, a log."""
