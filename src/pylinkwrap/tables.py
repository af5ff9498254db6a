"""Loading a member of a table. Tables name their modules, so that a link imports only those that its input needs."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(module: str, attribute: str) -> Any:
    __import__(module)  # also if it is there already: another thread may be half way through it
    return getattr(sys.modules[module], attribute)
