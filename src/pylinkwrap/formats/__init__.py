"""This folder has the readers and writers of file formats. Nothing here starts a tool."""
