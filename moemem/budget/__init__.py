"""Everything beside the weights, and whether the sum fits."""
