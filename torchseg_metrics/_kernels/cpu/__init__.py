"""The primitives in numba. ``plain`` has their contracts.

Kernels are serial and allocate nothing. Their hot loops use ``vectors``, or run over slices from index 0, which is
the form that LLVM vectorises. An index is cast to ``np.uint64`` where a test for a negative one would cost time.
"""
