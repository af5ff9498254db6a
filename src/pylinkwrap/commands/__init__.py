"""The things that a pylinkwrap process can be: a linker, a subcommand, the library's child, or a Dask worker's task.

`dispatch.py` chooses among them. Only this folder handles signals and prints reports.
"""
