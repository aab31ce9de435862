"""The GP prior: kernel, input and output transforms, likelihood and their parameters."""
