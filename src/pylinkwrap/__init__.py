"""A linker wrapper for offloading programs. docs/library.md describes what this package offers.

Importing it loads nothing else, because every link does that. The pipeline is in `link.py`.
"""

import sys

__version__ = "0.1.0"
__all__ = ["LinkError", "LinkResult", "inspect", "link", "verify"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.errors import LinkError
    from pylinkwrap.library import LinkResult, inspect, link, verify
else:

    class _Package(type(sys)):
        def __getattr__(self, name):
            if name not in __all__:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            from pylinkwrap import library

            return getattr(library, name)

        def __setattr__(self, name, value):
            # Importing the module `link` would put it in the place of the function `link`.
            if name not in __all__ or not isinstance(value, type(sys)):
                super().__setattr__(name, value)

        def __dir__(self):
            return sorted({*super().__dir__(), *__all__})

    sys.modules[__name__].__class__ = _Package
