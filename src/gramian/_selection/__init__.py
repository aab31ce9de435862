"""Model selection for the surrogate."""
