"""`episodes`: global boosted trees on lag features. Without trees, the naive rules."""
