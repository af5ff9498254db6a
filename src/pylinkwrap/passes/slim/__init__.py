"""Shipping less: only the kernels that can be launched, and only the GPUs that are asked for."""
