"""`--device-lto=incremental` and `off`: a GPU's code is compiled in parts, so that an edit redoes few of them.

choice.py, report.py   whether to do so, and what we say about it
ids.py, sources.py     each file without what tells one compilation from another, and its graph
program.py, calls.py   which definition wins, and which functions are compiled once rather than copied
reach.py, parts.py     what each part holds
division.py            all of the above, for a device
lld_parts.py           compiling the parts for AMDGPU; needs.py and soundness.py complete and check the result
"""
