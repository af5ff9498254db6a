"""The processes that are ours: a linker, a subcommand, the library's child and a Dask worker's task."""
