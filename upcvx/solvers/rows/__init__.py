"""The analytic route for priors, bounds and rows: NumPy, over a batch."""
