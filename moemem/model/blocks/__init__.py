"""The parts that layers are made of. Each exists once, and families pick and order them."""
