"""pylinkwrap is a linker wrapper for offloading programs. docs/library.md describes what this package exports.

Every link imports this module, so it loads nothing else until a caller asks for one of its names.
To learn how a link works, start with docs/architecture.md and `linking/pipeline.py`.
"""

__version__ = "0.2.0"
__all__ = ["LinkError", "LinkResult", "inspect", "link", "shrink", "size", "verify"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.errors import LinkError
    from pylinkwrap.library import LinkResult, inspect, link, shrink, size, verify
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pylinkwrap import library

        return getattr(library, name)

    def __dir__():
        return sorted({*globals(), *__all__})
