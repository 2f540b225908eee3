"""One rank's weights: sharding, then storage formats with their scales and padding."""
