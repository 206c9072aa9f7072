"""A model written in CVXPY: its fits, and the cases where the joint problem is convex."""
