"""Classic numerical kernels in plain Python and NumPy, to measure gradients on."""
