"""This module declares what the readers of all file formats have in common. Only type checkers import it."""

from __future__ import annotations

from typing import Protocol


class Sections(Protocol):
    """Any file with named sections: an object, a program or a library, in ELF, COFF, PE or bitcode."""

    def section_names(self, containing: bytes) -> list[str]:
        """Return the names of the sections whose name contains these bytes."""

    def sections_named(self, name: str) -> list[memoryview]:
        """Return the content of each section of this name."""
