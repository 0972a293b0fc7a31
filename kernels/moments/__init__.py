"""Moments of cubic cells. docs/moments.md has the mathematics."""
