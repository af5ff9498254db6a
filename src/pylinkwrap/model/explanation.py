"""Collects what `--explain` says about a link, so that a summary can be printed before the details."""

from __future__ import annotations

from pylinkwrap.system.diagnostics import Diagnostics

_MOST_LISTED = 10


class Explanation:
    """The lines that the phases of one link have given so far. Without `--explain`, none is printed."""

    def __init__(self, *, is_wanted: bool, lists_all: bool = False) -> None:
        self.is_wanted = is_wanted
        self.missed_the_cache: set[str] = set()  # the images that this link has made, even before a restart
        self._lists_all = lists_all
        self._restarts: list[str] = []
        self._preparation: list[str] = []
        self._summary: list[str] = []
        self._details: list[str] = []

    def summarise(self, line: str) -> None:
        """Add a line to the summary."""
        self._summary.append(line)

    def summarise_preparation(self, line: str) -> None:
        """Add a line to the summary about work on the inputs, which is not done again if the link restarts."""
        self._preparation.append(line)

    def add_detail(self, line: str) -> None:
        """Add a line to the details."""
        self._details.append(line)

    def add_list(self, heading: str, items: list[str]) -> None:
        """Add a heading and a list to the details. A long list is cut short, except under `--wrapper-verbose`."""
        if not items:
            return
        shown = items if self._lists_all else items[:_MOST_LISTED]
        self._details += [heading, *(f"  {item}" for item in shown)]
        if len(shown) < len(items):
            self._details.append(f"  and {len(items) - len(shown):,} more; add --wrapper-verbose to list all")

    def restart(self, reason: str) -> None:
        """Forget the lines of an attempt at the link, because the next attempt gives its own."""
        self._restarts.append(f"the link started again, because {reason}")
        self._summary = []
        self._details = []

    def print(self, output: str, diagnostics: Diagnostics) -> None:
        """Print the summary and the details of the link that writes `output`."""
        if not self.is_wanted:
            return
        summary = self._preparation + self._summary
        for title, lines in ((f"summary of {output}:", summary), ("details:", self._restarts + self._details)):
            if lines:
                diagnostics.tell("\n".join([title, *lines]).replace("\n", "\n  "))
