"""Serialization of fitted estimators."""
