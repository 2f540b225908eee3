"""One function for each command. Only here does prediction meet measurement."""
