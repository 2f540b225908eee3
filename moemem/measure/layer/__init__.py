"""A running FP8 MoE layer: the instrument for workspace memory and for padded routes."""
