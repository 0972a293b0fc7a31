"""The `cpu` backend: the CUDA code's method in Numba. A module mirrors the file of its name."""
