"""Data sets that are known by name, their downloads, and synthetic environments."""
