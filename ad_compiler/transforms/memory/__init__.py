"""Chooses how arrays and lists are held: as values, references or arrays of rows."""
