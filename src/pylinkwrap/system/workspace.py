"""The files and tools of one link. Leaving the workspace removes its temporary folder."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, get_ident

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import Extent, write_extents
from pylinkwrap.system import console, process
from pylinkwrap.system.places import listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.cache import Cache


class Workspace:
    """`kept_in` names a folder that outlives the link. A dry run prints tools and writes nothing there."""

    def __init__(self, cache: Cache, *, kept_in: str = "", verbose: bool = False, dry_run: bool = False) -> None:
        self.cache, self.kept_in, self.verbose, self.dry_run = cache, kept_in, verbose or dry_run, dry_run
        self.timings: list[tuple[str, int, float, float]] = []  # tool, thread, start, end
        self._temporary = ""
        self._creating = allocate_lock()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None and not isinstance(error, LinkError):
            process.stop_children()
        try:
            _remove_tree(self._temporary)
        finally:
            _remove_tree(self._temporary)  # a signal may have cut the first attempt short

    def scratch(self, name: str = "") -> str:
        """A path for something that is never kept."""
        with self._creating:
            if not self._temporary:
                self._create_temporary()
        return os.path.join(self._temporary, name)

    def _create_temporary(self) -> None:
        named = [os.environ.get(variable) for variable in ("TMPDIR", "TEMP", "TMP")]
        parent = next(filter(None, named), None) or "/tmp"
        self._temporary = os.path.join(os.path.abspath(parent), "pylinkwrap-" + os.urandom(6).hex())
        try:
            os.mkdir(self._temporary, 0o700)
        except OSError as error:
            self._temporary = ""
            advice = "set TMPDIR to a writable folder"
            raise LinkError(f"cannot create temporary files in {parent}: {error.strerror}; {advice}") from None

    def path(self, name: str = "") -> str:
        """A path for an intermediate file. Names are ours; none comes from an input."""
        if not self.kept_in:
            return self.scratch(name)
        if not self.dry_run:
            os.makedirs(self.kept_in, exist_ok=True)
        return os.path.join(self.kept_in, name)

    def write(self, name: str, parts: list[Extent]) -> str:
        path = self.path(name)
        if not self.dry_run:
            write_extents(path, parts)
        return path

    def show(self, argv: list[str], remark: str = "") -> None:
        if self.verbose:
            console.write("".join(f"# {line}\n" for line in remark.splitlines()) + console.shell_line(argv) + "\n")

    def run(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> process.Finished:
        """Run a tool, unless this is a dry run."""
        if self.dry_run:
            return process.Finished(0)
        start = time.time()
        finished = process.run(argv, capture=capture, variables=variables)
        self.timings.append((os.path.basename(argv[0]), get_ident(), start, time.time()))
        return finished

    def tool_variables(self) -> dict[str, str]:
        """For our own tools: their temporary files go where we clean up, and their messages are English."""
        path = os.pathsep.join(listed_folders("PATH"))
        return {"TMPDIR": os.path.dirname(self.scratch()), "LC_ALL": "C", "PATH": path}


def _remove_tree(folder: str) -> None:
    if not folder:
        return
    try:
        for entry in list(os.scandir(folder)):
            (_remove_tree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.rmdir(folder)
    except OSError:
        pass
