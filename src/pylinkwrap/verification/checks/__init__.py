"""Checks that a linked file will load, and that its kernels will launch."""
