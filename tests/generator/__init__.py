"""The seeded generator of programs that tests/gpu/test_random_programs.py links and runs.

    features.py    the fragments of device code from which programs are made
    sources.py     chooses a program's compilers, and writes its source files
    layout.py      divides the files among objects, archives and shared libraries
    options.py     chooses the linker and pylinkwrap's options
    program.py     makes all of those choices for one seed
    compiling.py   compiles the sources
    linking.py     links the objects with pylinkwrap
    reference.py   links the same objects in the way that pylinkwrap has to match

The first five modules run no tool, so `print(generate_program(seed))` shows a program at once.
"""
