"""The ways to call the product: commands, functions and estimators, with their reports."""
