"""Links and reads images for OpenMP's CPU device.

Such an image is a shared library that runs inside the host process.
"""
