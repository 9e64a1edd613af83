"""How good a model is: in backtests, in service, in bounds, and in the paper's protocol."""
