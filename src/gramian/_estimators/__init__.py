"""The estimators, with their inputs and storage."""
