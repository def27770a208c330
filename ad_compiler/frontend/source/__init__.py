"""Finds a function's syntax tree, and what its syntax says about its names."""
