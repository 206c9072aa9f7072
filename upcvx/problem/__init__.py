"""A weight problem as its user states it: the builder, lowering, solving, diagnosis and specs."""
