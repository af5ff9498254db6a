"""One module for each kind of input that brings device code."""
