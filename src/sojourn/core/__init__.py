"""Discounting, returns and the shared data types. Needs only NumPy and numba."""
