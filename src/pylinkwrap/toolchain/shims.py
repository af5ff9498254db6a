"""Recognising our own programs, so that looking for a real tool never finds us again."""

from __future__ import annotations

import os

from pylinkwrap.system.places import program_name

MARKER = ".pylinkwrap-shims"
OUR_NAMES = ("pylinkwrap", "ld.pylinkwrap", "pylinkwrap-link")


def is_ours(path: str) -> bool:
    return any(
        program_name(spelling) in OUR_NAMES or os.path.exists(os.path.join(os.path.dirname(spelling), MARKER))
        for spelling in (path, os.path.realpath(path))
    )
