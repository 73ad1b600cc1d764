"""Pasting masks."""
