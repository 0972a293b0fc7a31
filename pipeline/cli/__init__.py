"""The `tailrace` command. `commands.py` declares its subcommands and their options."""

from tailrace.pipeline.cli.commands import main

__all__ = ["main"]
