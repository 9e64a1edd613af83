"""`regimes`: a mixture of structural time series models."""
