"""Runs a differentiated program: as NumPy source, as machine code or on a GPU."""
