"""The code in the README and docs/."""
