"""Splits, folds and backtest origins, and the fits that are scored on them."""
