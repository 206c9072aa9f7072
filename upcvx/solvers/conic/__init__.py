"""The conic route: Clarabel, and any other solver through CVXPY."""
