"""The primitives as Triton kernels. None waits for the device, and no shape depends on the data."""
