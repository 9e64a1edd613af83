"""The prior that ships: a network that has learned from simulated series how series behave."""
