"""Making the output smaller: removing the kernels that nothing launches, and the code for GPUs that are not listed."""
