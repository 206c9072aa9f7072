"""The problem builder with its fallback chain, and learning a model with its weights."""
