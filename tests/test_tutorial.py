"""The tutorial's code runs as it is written, and prints what the page shows."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def run_command(line):
    program, *arguments = shlex.split(line)
    command = [sys.executable, "-m", program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.torch
def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    session, printed, compared = {}, "", 0
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.M | re.S):
        if language == "python":
            exec(text, session)
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = "".join(map(run_command, text.splitlines()))
        elif language == "yaml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        else:
            assert (language, printed.split()) == ("text", text.split())
            compared += 1
    assert compared == 7
