"""Datasets, predictions, data frame encoding and input validation."""
