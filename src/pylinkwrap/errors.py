"""The errors that end a link. The program prints a `LinkError` as one message, and exits with its status."""

from __future__ import annotations

_BETWEEN_ERRORS = "\npylinkwrap: error: "


class LinkError(Exception):
    """Something is wrong with the input or the environment. The message is written for the user."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.message, self.status = message, status


class UsageError(LinkError):
    """The user has made a mistake in an option or an environment variable."""


class InputError(LinkError):
    """An input file cannot be used. The message names the file."""


class FormatError(InputError):
    """Some bytes are damaged. A reader does not know the file's name, so its caller adds the name."""


class TooNew(FormatError):
    """Some bytes are in a later version of their format than we know. They need not be damaged."""


class UnsupportedIR(FormatError):
    """We do not understand some LLVM IR well enough to read it, or to make the requested edit."""


class Unsupported(InputError):
    """The input is valid, but of a kind that we do not link."""


class ToolchainError(LinkError):
    """A tool or library is missing or cannot be run, or a profile is wrong."""


class LaunchError(LinkError):
    """The output would not load, or would not launch one of its kernels."""


class ToolFailed(LinkError):
    """A tool that we started has failed, and we exit with its status.

    The message is empty if the tool has already printed its own.
    """


class JobFailed(ToolFailed):
    """One of our jobs has failed, such as a device link. The message ends with what the tool printed."""

    symbols: tuple[str, ...] = ()  # as the tool printed them, so perhaps demangled
    program: str | None = None  # the path of the tool
    may_lack_memory = False  # the tool was killed, or has said that it is out of memory

    def add_explanation(self, note: str) -> None:
        """Append a note to the message."""
        self.message += f"\nnote: {note}"
        self.args = (self.message,)


class Undefined(JobFailed):
    """Device code refers to `symbols`, which nothing defines."""


class Duplicate(JobFailed):
    """Device code defines `symbols` more than once."""


class Interrupted(BaseException):
    """A signal asked us to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def several(messages: list[str]) -> str:
    """Join messages into one that prints as several errors."""
    return _BETWEEN_ERRORS.join(messages)


class NoSections(InputError):
    """A linked file may well work, but has no sections in which we could find its device code."""
