"""nvcc's objects, and the device link that they await."""
