"""`detection_ops.legacy`. The core five functions are in tests/test_legacy.py."""
