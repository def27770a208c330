"""The functions of `scipy.special`: SciPy's kernels give the values, and rules the derivatives."""
