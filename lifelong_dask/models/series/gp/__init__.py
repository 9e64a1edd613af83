"""`gp`: a Gaussian process over the time and the known covariates, whose kernel is learned from the panel."""
