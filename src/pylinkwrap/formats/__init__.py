"""Bytes in, values out, and back. Nothing here starts a tool."""
