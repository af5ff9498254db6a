"""From a command line to an Invocation: our options, the dialects, response files."""
