"""LLVM IR as text. No other code matches patterns in it."""
