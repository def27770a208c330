"""Writes complex arithmetic in reals, for the back ends."""
