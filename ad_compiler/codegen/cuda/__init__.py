"""The kernel IR as numba.cuda kernels, and the Python function that launches them."""
