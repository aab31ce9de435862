"""Marginal-likelihood objectives and their optimizers."""
