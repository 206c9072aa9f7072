"""Penalties: convex functions of one weight."""
