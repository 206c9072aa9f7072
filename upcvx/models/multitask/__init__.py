"""Multi-task regression, with a weight for each task."""
