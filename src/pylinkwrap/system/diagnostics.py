"""Prints a link's messages and warnings."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ENCODING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PREFIX = "pylinkwrap: "
# How text is encoded. Under UTF-8, a path that was not valid UTF-8 gets its original bytes back. A one-byte encoding
# can spell every path, but not every character of a message.
_CODEC = ("utf-8", "surrogateescape") if ENCODING in ("utf-8", "ascii") else (ENCODING, "backslashreplace")


class Diagnostics:
    """Writes messages as bytes to two file descriptors, so that every path prints exactly as it is spelled."""

    def __init__(self, output: int, errors: int, rewrite: Callable[[str], str] = str) -> None:
        self._output = output
        self._errors = errors
        self._rewrite = rewrite

    def rewriting(self, rewrite: Callable[[str], str]) -> Diagnostics:
        """Return diagnostics that pass each text through this function first."""
        return Diagnostics(self._output, self._errors, lambda text: self._rewrite(rewrite(text)))

    @property
    def terminal_width(self) -> int:
        """Return the width of the terminal that shows the messages, or 0 if they do not go to a terminal."""
        if not os.isatty(self._errors):
            return 0
        return os.get_terminal_size(self._errors).columns or 80

    def write(self, text: str) -> None:
        """Write text to standard error as it is."""
        _write_all(self._errors, self._rewrite(text))

    def write_output(self, text: str) -> None:
        """Write text to standard output as it is."""
        _write_all(self._output, self._rewrite(text))

    def tell(self, message: str) -> None:
        """Print one line on standard error, after the program's name."""
        self.write(f"{PREFIX}{message}\n")

    def warn(self, message: str) -> None:
        """Print a warning."""
        self.tell(f"warning: {message}")


def as_comment(text: str) -> str:
    """Return the text as comments of a shell script."""
    return "".join(f"# {line}\n" for line in text.splitlines())


def _write_all(descriptor: int, text: str) -> None:
    """Write the whole text to a file descriptor, ignoring errors."""
    data = text.encode(*_CODEC)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass  # a closed stream must not fail a link
