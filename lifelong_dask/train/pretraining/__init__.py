"""How the prior that ships is made: simulated series, their descriptions, and the network's training."""
