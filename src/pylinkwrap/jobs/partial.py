"""The runners that leave the user's files alone: `--wrapper-prepare` and `--dry-run`."""

from __future__ import annotations

from pylinkwrap.formats.binary import Extent
from pylinkwrap.jobs.job import SHOWN, Job, Outcome
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.system.process import Finished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.jobs.job import Value


class PreparingRunner(Runner):
    """Makes the intermediate files only."""

    def run_for_output(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        return Finished(0)

    def examine_output(self, examine: Callable[[], Value], unknown: Value) -> Value:
        return unknown

    def edit_output(self, path: str, edit: Callable[[str], None]) -> None:
        edit(path)  # its commands go to `run_for_output`

    def remove_output(self, path: str) -> None:
        pass


class DryRunner(PreparingRunner):
    """Prints commands that can be pasted. No other tool writes our own files, so `preparation` comes first."""

    preparation: list[str]

    def write(self, name: str, parts: list[Extent]) -> str:
        self._show_preparation()
        return self.workspace.path(name)

    def link_to(self, target: str, name: str) -> None:
        self._show_preparation()

    def perform(self, job: Job) -> Outcome:
        self._show_preparation()
        self.show(self.command_of(job))
        return SHOWN

    def run_for_output(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        self.show(argv)
        return Finished(0)

    def write_output(self, path: str, parts: list[Extent]) -> None:
        self._show_preparation()

    def _show_preparation(self) -> None:
        if self.preparation:
            remark = f"extracts the device code and writes the registration in {self.workspace.kept_in}"
            self.show(self.preparation, remark)
            self.preparation = []
