"""Being called as a linker, and the subcommands. Only these, and `main`, use the terminal and signals."""
