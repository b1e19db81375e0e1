"""Shared parts of the numba kernels: compilation and caching, SIMD vectors, and arithmetic on them."""

from streamclust.kernels.compiling import kernel, on_first_compile

__all__ = ["kernel", "on_first_compile"]
