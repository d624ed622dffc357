"""The primitives in numba. ``plain`` has their contracts.

Kernels are serial and allocate nothing. Their hot loops run over slices from index 0, which is the form
that LLVM vectorises.
"""
