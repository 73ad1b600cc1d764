"""For the copies of the package that the `package` fixture makes."""

import os
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from build_support.linking import library_name

EXTENSION = f"_C{EXTENSION_SUFFIXES[0]}"
LIBRARY = library_name(sys.platform)
RECORD = Path(EXTENSION).with_suffix(".json").name


def python(package, *arguments, **variables):
    """Runs Python in the folder that holds the package."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=package.parent,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=240,
    )
