"""The methods of Pentina and Lampert's paper, and its baselines."""
