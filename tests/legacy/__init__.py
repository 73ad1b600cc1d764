"""`detection_ops.legacy`, and maskrcnn-benchmark's conventions in `_C` and `layers`."""
