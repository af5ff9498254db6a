"""The real link, and the checks of its output."""
