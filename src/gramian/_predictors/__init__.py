"""Fitted predictors, in the units of y."""
