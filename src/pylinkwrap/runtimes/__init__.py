"""One module for each runtime that images are registered with, and its C source."""
