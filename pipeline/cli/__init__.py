"""The `tailrace` command, and the examples that it installs."""

from tailrace.pipeline.cli.commands import main

__all__ = ["main"]
