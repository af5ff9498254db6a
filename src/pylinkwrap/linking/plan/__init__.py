"""Which images the link makes, and what goes into each."""
