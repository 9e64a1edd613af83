"""What a fit reports: effects with their shapes and errors, and the tables of a mixed model."""
