"""The subcommands. Only these import lief, plumbum and pydantic freely."""
