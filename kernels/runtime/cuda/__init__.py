"""The `cuda` device. Arrays, their pools and the current stream are CuPy's own."""
