"""Compiled kernels, linear algebra and counter-based randomness."""
