"""This folder parses a command line into an `Invocation`: our options, the linker's dialect and response files."""
