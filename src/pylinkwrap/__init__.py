"""A linker wrapper for offloading programs. The pipeline is in `link.py`."""

__version__ = "0.1.0"
