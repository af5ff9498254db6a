"""Loads one member of a table of producers, runtimes, devices or linkers.

A table holds the names of its members' modules, so a link imports only the members that its inputs need.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(module: str, attribute: str) -> Any:
    """Import a module, and return one of its attributes."""
    # Import it even if it is in sys.modules, because another thread may still be running it.
    __import__(module)
    return getattr(sys.modules[module], attribute)
