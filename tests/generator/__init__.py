"""The seeded generator of programs that tests/test_random_programs.py links and runs.

    features.py    the fragments of device code from which programs are made
    component.py   describes the source files that one compiler compiles
    writer.py      writes those files
    sources.py     chooses how they are compiled, and writes `main`
    layout.py      divides the files among objects, archives and shared libraries
    options.py     chooses the linker and pylinkwrap's options
    program.py     makes all of those choices for one seed
    compiling.py   compiles the sources
    linking.py     links the objects with pylinkwrap
    reference.py   links the same objects in the way that pylinkwrap has to match

The first seven modules run no tool, so `print(generate_program(seed))` shows a program at once.
"""
