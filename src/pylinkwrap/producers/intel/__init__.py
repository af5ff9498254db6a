"""Handles objects from Intel's icx and icpx, by running `icpx -fsycl-link` on their SYCL code.

No symbol shows that the device code is unlinked, so a plain link succeeds, and the program fails at its first kernel.

`producer.py` decides whether a link needs icpx, and `icpx.py` runs it. `objects.py` reads the device code of Intel's
objects. `modules.py` reads the device symbols that linked programs and libraries import and export.
"""
