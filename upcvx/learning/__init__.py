"""Learning a model together with its weights."""
