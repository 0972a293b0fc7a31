"""The `emulate` device: the same CUDA source on the host, with threads as fibers."""
