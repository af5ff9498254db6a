"""This folder finds the files that a link reads, the objects in them, and the symbols that those define."""
