"""Extracting and running the docs' code blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path


def find_code_blocks(text, languages="sh|python"):
    """Return `(language, code)` for each fenced block of `text` in one of `languages`."""
    return re.findall(rf"^```({languages})\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def run_block(language, code, directory, **variables):
    """Run `code` in `directory` with extra environment `variables`, assert success, and return its output."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}
    program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    result = subprocess.run([*program, code], cwd=directory, env=env, capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    return result.stdout
