"""The commands of `python -m detection_ops`. Doctor is in tests/building."""
