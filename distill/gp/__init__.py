"""A Gaussian process as data: kernels, priors and training rows."""
