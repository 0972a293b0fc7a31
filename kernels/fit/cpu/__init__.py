"""A pass and a prediction on the `cpu` backend, in plain Numba."""
