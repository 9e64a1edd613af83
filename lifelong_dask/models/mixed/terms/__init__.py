"""The summands of PL-F's linear predictor, one to a file. Private.

η = random effects + groups + common trend + local trend + shocks + curves + trees + exposure
"""
