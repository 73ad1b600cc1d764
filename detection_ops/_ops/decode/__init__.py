"""Decoding of a detector's raw outputs."""
