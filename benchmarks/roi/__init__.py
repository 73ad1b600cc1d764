"""The ROI ops: a module for each config section, and their references."""
