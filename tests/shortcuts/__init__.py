"""Ways to spend less time on work that is not under test.

object_cache.py     compiles each fixture once in a run
command_server.py   runs `inspect`, `verify`, `size` and `extract` without starting Python again
small_libllvm.py    spares GNU ld from reading all of libLLVM's symbols for every OpenMP program
"""
