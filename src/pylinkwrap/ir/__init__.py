"""LLVM IR as text. No code outside this folder matches patterns in that text.

    module.py         `Module`, the one parser, on which all the others work
    names.py          How the name of a global is spelled, found and replaced
    editing.py        Renaming globals, turning them into declarations, exporting them, removing kernels
    comparison.py     Whether two definitions, or two modules, are the same code
    graph.py          Which definition uses which, as plain values that can be cached
    graph_reader.py   Reading that graph, with `function_flags.py` and `obstacles.py`
    partitioning.py   Rewriting a module for the partitions of an incremental link
    remainder.py      Replacing `frem`

These modules import `re`, so a small cached relink must not import them.
"""
