"""The device seam: memory, streams, compilation and launches, on a GPU or emulated."""
