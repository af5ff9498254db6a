"""The planning phase, which decides what images the link makes and what goes into each."""
