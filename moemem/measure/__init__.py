"""What really happens: layers on a device, and an engine's start."""
