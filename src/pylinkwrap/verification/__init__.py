"""Reading linked files back, and checking that they will load and launch. The link and `verify` both use this."""
