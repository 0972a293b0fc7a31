"""From CUDA source to a binary, with a cache on disk. None of it needs a device."""
