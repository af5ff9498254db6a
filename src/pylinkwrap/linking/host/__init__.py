"""The host link: what we add to the user's command line, running the real linker, and what becomes of its output."""
