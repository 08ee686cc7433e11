"""Runs the commands in a page of the manual as they stand."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from .peers import program
from .processes import run


def blocks(page: str, language: str) -> list[tuple[str, str]]:
    """Each block of the page, with the heading that it is under."""
    sections = re.findall(r"^#+ (?:\d\. )?([^\n]+)\n(.*?)(?=^#+ |\Z)", page, re.M | re.S)
    fenced = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    return [(heading, block) for heading, text in sections for block in fenced.findall(text)]


def with_values(assignments: str, values: Mapping[str, object]) -> str:
    def assign(line: re.Match[str]) -> str:
        return f"{line[1]}={shlex.quote(str(values[line[1]]))}"

    return re.sub(r"^(\w+)=\S+", assign, assignments, flags=re.M)


def run_in(folder: Path, script: str) -> str:
    """The output of commands that must all succeed without a warning. `folder` is on their PATH."""
    command = [
        program("bash"),
        "-euo",
        "pipefail",
        "-c",
        f"cd {shlex.quote(str(folder))}\n{script}",
    ]
    result = run(command, environment={"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"})
    assert result.stderr == ""
    return result.stdout
