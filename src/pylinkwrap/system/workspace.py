"""Holds the intermediate files of one link."""

from __future__ import annotations

import os
from _thread import allocate_lock

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import ByteRange, write_ranges

_COPY = "copy"  # with a number, the name of the folder for one copy of an input


class Workspace:
    """Hands out the paths of a link's intermediate files. Leaving its `with` block removes the temporary folder.

    `kept_in` is the folder of `--save-temps`, which outlives the link. The temporary folder is created on first use.
    """

    def __init__(self, environment: dict[str, str], kept_in: str | None = None) -> None:
        self.kept_in = kept_in
        self._parent = next(filter(None, map(environment.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
        self.origins: dict[str, str] = {}  # maps each copy that we have made to the user's file
        self._temporary = ""
        self._creating = allocate_lock()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        try:
            _remove_tree(self._temporary)
        finally:
            _remove_tree(self._temporary)  # a signal may have cut the first attempt short

    def scratch(self, name: str = "") -> str:
        """Return a temporary path for a file that even `--save-temps` does not keep."""
        with self._creating:
            if not self._temporary:
                self._create_temporary()
        return self._temporary + os.sep + name

    def write_scratch(self, name: str, content: bytes) -> str:
        """Write a file that is never kept, and return its path."""
        write_ranges(self.scratch(name), [ByteRange.of_bytes(content)])
        return self.scratch(name)

    def path_for_copy(self, original: str, name: str = "") -> str:
        """Return a path for a copy of a file. It ends with `name`, or else with the name of the original.

        Each copy has a folder of its own and keeps its name, since options such as --exclude-libs go by that.
        """
        path = os.path.join(self.scratch(f"{_COPY}{len(self.origins)}"), name or os.path.basename(original))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self.origins[path] = self.origins.get(original, original)
        return path

    def with_origins(self, text: str) -> str:
        """Return a message or a map file with the user's files in the place of our copies."""
        if not self.origins:
            return text
        start = self.scratch(_COPY)
        copies = {}  # by the number of their folder, since one pass for each copy would take quadratic time
        for copy, original in self.origins.items():
            if copy.startswith(start):
                copies[copy.removeprefix(start).partition(os.sep)[0]] = copy
            else:
                text = text.replace(copy, original)  # a thin archive's member, which our copy names by its full path
        first, *mentions = text.split(start)
        pieces = [first]
        for mention in mentions:
            piece = start + mention
            if copy := copies.get(mention.partition(os.sep)[0], ""):
                piece = piece.replace(copy, self.origins[copy]).replace(os.path.normpath(copy), self.origins[copy])
            pieces.append(piece)
        return "".join(pieces)

    def path(self, name: str = "") -> str:
        """Return the path of an intermediate file. The name must be one of ours, and never come from an input."""
        return os.path.join(self.kept_in, name) if self.kept_in else self.scratch(name)

    def moved_to(self, folder: str, words: list[str]) -> list[str]:
        """Return a command's words with `folder` in the place of our temporary folder."""
        if not self._temporary:
            return words
        return [word.replace(self._temporary, folder) for word in words]

    def files(self) -> list[str]:
        """Return the paths of all the files that the workspace holds."""
        paths = []
        for folder in filter(os.path.isdir, filter(None, (self._temporary, self.kept_in))):
            for parent, _, names in os.walk(folder):
                paths += [os.path.join(parent, name) for name in names]
        return paths

    def _create_temporary(self) -> None:
        """Create a private temporary folder with a random name. Raise LinkError if that fails."""
        self._temporary = os.path.join(os.path.abspath(self._parent), "pylinkwrap-" + os.urandom(6).hex())
        try:
            os.mkdir(self._temporary, 0o700)
        except OSError as error:
            self._temporary = ""
            advice = "set TMPDIR to a writable folder"
            raise LinkError(f"cannot create temporary files in {self._parent}: {error.strerror}; {advice}") from None


def remove_quietly(path: str) -> None:
    """Remove a file if that is possible."""
    try:
        os.unlink(path)
    except OSError:
        pass


def _remove_tree(folder: str) -> None:
    """Remove a folder as far as possible. `shutil` is not used, because it is slow to import."""
    if not folder:
        return
    try:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _remove_tree(entry.path)
            else:
                os.unlink(entry.path)
        os.rmdir(folder)
    except OSError:
        pass
