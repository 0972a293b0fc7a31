"""The device runtime: memory, streams, compilation and launches, on a GPU or emulated."""
