"""Bounds, and the certificates that are built from them."""
