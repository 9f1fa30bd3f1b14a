"""Each operator alone, and small graphs of them, against the reference kernels."""
