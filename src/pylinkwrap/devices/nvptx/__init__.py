"""Links and reads images for NVIDIA's GPUs, from clang's or rustc's code. `producers/nvcc/` links nvcc's objects."""
