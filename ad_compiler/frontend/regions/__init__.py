"""Stages a function as the region of a derivative, a custom rule or a checkpoint."""
