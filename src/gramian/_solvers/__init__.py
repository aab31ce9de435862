"""Exact and approximate Gaussian-process posteriors."""
