"""The checks of a finished file."""
