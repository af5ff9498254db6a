"""Processes, files and the terminal."""
