"""Fuzzy c-means under any paradigm."""
