"""The deformable ops: a module for each config section."""
