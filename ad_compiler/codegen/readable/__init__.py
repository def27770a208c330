"""The forward and the adjoint as NumPy that a person can read, and that really runs."""
