"""The commands of `python -m detection_ops`."""
