"""Shared infrastructure: errors, file I/O, HDF5, the cache, parallel execution and JIT compilation."""
