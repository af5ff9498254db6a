"""Implements `--device-lto=incremental` and `off`, which compile a GPU's code in partitions.

A *partition* is what one LTO job compiles: usually the kernels and variables of one file, with copies of the functions
that they call. Each partition is cached by itself, so an edit redoes only those that it reaches. The manual and the
messages call them parts.

    choice.py, report.py   decide whether to link in partitions, and tell the user about it
    ids.py, sources.py     remove from each file what tells one compilation from another, and read its call graph
    program.py, calls.py   decide which definition wins, and which functions are compiled once rather than copied
    reach.py, parts.py     decide what each partition holds
    division.py            runs all of the above for a device
    lld_parts.py           compiles the partitions for AMDGPU; needs.py and soundness.py complete and check the result
"""
