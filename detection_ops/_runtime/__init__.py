"""Loading, dispatch and argument checks. Importing this package loads nothing."""
