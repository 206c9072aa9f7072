"""The models that weigh one graph for each view."""
