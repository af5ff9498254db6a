"""Finds the tools and libraries of LLVM, CUDA, ROCm and Rust, guided by profiles, and installs our shims."""
