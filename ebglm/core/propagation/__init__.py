"""Counts with any random terms: expectation propagation around the normal model's solver."""
