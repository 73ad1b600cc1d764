"""Child processes that end before the test's own timeout, which would leave them running."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 240  # seconds, under pyproject.toml's faulthandler_timeout


def run_python(*arguments, cwd=ROOT, **variables):
    """Runs Python with this process's import path, and captures what it prints."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
