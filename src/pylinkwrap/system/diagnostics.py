"""Where a link's messages go."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ENCODING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PREFIX = "pylinkwrap: "
# UTF-8 lacks only the stand-ins for bytes that were not UTF-8. A one-byte encoding has all bytes, and lacks characters.
_SPELLING = ("utf-8", "surrogateescape") if ENCODING in ("utf-8", "ascii") else (ENCODING, "backslashreplace")


class Diagnostics:
    """Writes bytes to descriptors, so that any path prints as it is."""

    def __init__(self, output: int, errors: int, rewrite: Callable[[str], str] = str) -> None:
        self._output, self._errors, self._rewrite = output, errors, rewrite

    def rewriting(self, rewrite: Callable[[str], str]) -> Diagnostics:
        """Return diagnostics that pass each text through this function first."""
        return Diagnostics(self._output, self._errors, lambda text: self._rewrite(rewrite(text)))

    @property
    def terminal_width(self) -> int:
        """0 unless messages go to a terminal."""
        return (os.get_terminal_size(self._errors).columns or 80) if os.isatty(self._errors) else 0

    def write(self, text: str) -> None:
        _write_all(self._errors, self._rewrite(text))

    def write_output(self, text: str) -> None:
        _write_all(self._output, self._rewrite(text))

    def tell(self, message: str) -> None:
        self.write(f"{PREFIX}{message}\n")

    def warn(self, message: str) -> None:
        self.tell(f"warning: {message}")


def as_comment(text: str) -> str:
    """Return the text as comments of a shell script."""
    return "".join(f"# {line}\n" for line in text.splitlines())


def _write_all(descriptor: int, text: str) -> None:
    data = text.encode(*_SPELLING)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass  # a closed stream must not fail a link
