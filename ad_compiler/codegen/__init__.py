"""From IR to Python text: readable NumPy, and pointer loops for numba."""
