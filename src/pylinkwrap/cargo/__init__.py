"""Runs cargo to compile Rust kernels for a device, with the features that the host's build has.

A build script cannot see the features of its package's dependencies, and cargo does not run the script again when
those change. So the crate pylinkwrap-build has us compile the kernels, and the link compiles them again if necessary.
"""
