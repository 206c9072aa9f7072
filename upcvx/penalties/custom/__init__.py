"""Penalties that users write as CVXPY expressions, read into plain data."""
