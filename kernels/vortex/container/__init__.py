"""The parts of a Vortex file that the host reads. Nothing in them is trusted."""
