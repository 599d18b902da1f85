"""A Gaussian process as data: kernels, priors and the GP spec."""
