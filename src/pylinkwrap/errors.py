"""What can go wrong. `main` prints a `LinkError` as one message and exits with its status."""

from __future__ import annotations


class LinkError(Exception):
    """A fault in the input or the environment, worded for the user."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class FormatError(LinkError):
    """Damaged bytes. Readers do not know the file's name; their callers add it."""


class ToolFailed(LinkError):
    """A tool we started ended badly. Its status becomes ours; an empty message means it spoke for itself."""

    def __init__(self, message: str, status: int, output: str = "") -> None:
        super().__init__("\n".join(filter(None, (message, output.rstrip()))), status)
        self.output = output


class DeviceLinkFailed(ToolFailed):
    """The device link of one target failed."""


class Interrupted(BaseException):
    """A signal asked us to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
