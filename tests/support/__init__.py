"""Inputs, comparisons and op descriptions that the test files share."""
