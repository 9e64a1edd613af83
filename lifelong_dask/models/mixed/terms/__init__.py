"""The summands of PL-F's linear predictor, one to a file. Private.

η = weights + groups + common drift + drift + shocks + curves + trees + exposure
"""
