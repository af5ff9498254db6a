"""The real link: what we add to the user's line, and what becomes of its output."""
