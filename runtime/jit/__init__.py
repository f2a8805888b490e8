"""Numba kernels: their declaration, their disk cache, and portable SIMD."""
