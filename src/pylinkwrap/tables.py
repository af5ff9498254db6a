"""Loading a member of a table. Tables name their modules, so that a link imports only those that its input needs."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(module: str, attribute: str) -> Any:
    if module not in sys.modules:
        __import__(module)
    return getattr(sys.modules[module], attribute)
