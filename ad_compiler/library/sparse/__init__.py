"""The mathematics of sparse matrices. `frontend/sparse` gives it SciPy's classes and spellings."""
