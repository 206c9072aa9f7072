"""Errors, input checks, the convexity table and power means."""
