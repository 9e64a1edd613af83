"""Forecasts from past origins, beside what happened and beside the naive rules."""
