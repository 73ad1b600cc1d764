"""Standard output for the commands that print paths."""

import io
import sys


def escape_what_cannot_be_encoded() -> None:
    """A pipe has the locale's encoding, which may lack a letter of a folder's name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
