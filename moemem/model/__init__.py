"""The frozen description of a model: tensors, blocks, and the families that compose them."""
