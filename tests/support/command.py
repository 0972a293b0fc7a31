"""The `tailrace` command, run in this process so that a test does not pay for its imports."""

import contextlib
import io
import subprocess
import sys
import warnings
from unittest import mock

from tailrace.pipeline.cli import main, startup
from tailrace.pipeline.job import verbosity


def command(*arguments):
    """Its status, stdout and stderr. The short cuts that need a process of its own are off."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["tailrace", *map(str, arguments)]),
        mock.patch.object(startup, "_has_map", return_value=True),
        mock.patch("tailrace.pipeline.cli.commands.stopped_by_signals", contextlib.nullcontext),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code
        finally:
            verbosity.choose(quiet=False, verbose=False)
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())
