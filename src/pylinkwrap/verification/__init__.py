"""Reads linked files back, and checks that they will load and launch. The link and `verify` both use this package."""
