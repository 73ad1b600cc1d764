"""Python environments to install into."""

import os
import subprocess
from pathlib import Path


class Environment:
    def __init__(self, prefix):
        self.prefix = prefix
        self.executable = prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def run(self, *command, cwd=None, succeeds=True, **variables):
        """Runs outside the checkout and builds for the CPU alone, unless told otherwise."""
        result = subprocess.run(
            command,
            cwd=cwd or self.prefix.parent,
            env=os.environ | {"FORCE_CUDA": "0", "PYTHONPATH": ""} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout

    def python(self, *arguments, **options):
        return self.run(self.executable, *arguments, **options)

    def pip(self, *arguments, **options):
        return self.python("-m", "pip", *arguments, **options)

    def packages(self):
        program = "import sysconfig; print(sysconfig.get_path('purelib'))"
        return Path(self.python("-c", program).strip())
