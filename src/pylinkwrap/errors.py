"""What can go wrong. `main` prints a `LinkError` as one message and exits with its status."""

from __future__ import annotations

_BETWEEN_ERRORS = "\npylinkwrap: error: "


class LinkError(Exception):
    """A fault in the input or the environment, worded for the user."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.message, self.status = message, status


class UsageError(LinkError):
    """A mistake in an option or a variable."""


class InputError(LinkError):
    """A file that cannot be used. The message names it."""


class FormatError(InputError):
    """Damaged bytes. Readers do not know the file's name; their callers add it."""


class UnsupportedIR(FormatError):
    """LLVM IR that we do not understand well enough to read it, or to make the edit that was asked for."""


class Unsupported(InputError):
    """Sound input of a kind that we do not link."""


class ToolchainError(LinkError):
    """A tool or library is missing or cannot be run, or a profile is wrong."""


class LaunchError(LinkError):
    """The output would not load, or would not launch one of its kernels."""


class ToolFailed(LinkError):
    """A tool we started ended badly. Its status becomes ours; an empty message means it spoke for itself."""


class JobFailed(ToolFailed):
    """One of our own tool runs failed, such as a device link. The message ends with what the tool printed."""

    symbols: tuple[str, ...] = ()  # as the tool printed them, so perhaps demangled

    def add_explanation(self, note: str) -> None:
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
    """One message that prints as several errors."""
    return _BETWEEN_ERRORS.join(messages)
