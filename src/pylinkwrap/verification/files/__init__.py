"""Reads the images, the entries and the registration calls of any object, archive, program or library."""
