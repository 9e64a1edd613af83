"""One untuned call against the best of six peers, on public grouped tables."""
