"""The ops on boxes alone: a module for each config section."""
