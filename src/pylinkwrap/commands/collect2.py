"""What our shims `collect2` and `collect-ld` do. They catch the links in which gcc would not take our `ld`.

gcc runs collect2, and collect2 runs the linker. A gcc that was configured `--with-ld`, as under Spack, always runs that
one linker. A compiler script, as under Nix, may put a folder with another `ld` before ours. Both still take collect2
from `-B`. In those cases we do the link here, with the real collect2 as the real linker.

Otherwise we hand over to the real collect2, which runs our `ld`. We then leave a file among the shims, so that the
shim's shell code can hand over by itself the next time, without starting Python.

A gcc that was moved after it was built, such as conda's, looks in its own folder before COMPILER_PATH. So under
`pylinkwrap run` it takes its own collect2, and would take its own `ld`. But collect2 first searches all folders for a
`collect-ld`, and finds ours. Any other gcc runs our `collect2` shim, which hides that `collect-ld` again.
"""

from __future__ import annotations

import os
from contextlib import suppress

from pylinkwrap.commands.linker import run_as_linker
from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments.response_files import ResponseFiles
from pylinkwrap.host.collect2 import linker_run_by
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.places import program_in
from pylinkwrap.system.process import Children, given_environment, replace_process
from pylinkwrap.toolchain.shims import COLLECT2, FINDS_OUR_LD, is_ours

_CHOOSES_THE_LINKER = "-fuse-ld="


def run_as_collect2(argv: list[str], diagnostics: Diagnostics) -> int:
    """Do the link, or replace this process by the real collect2. Return the exit status."""
    shim, *words = argv
    shims = os.path.dirname(shim)
    as_ld = os.path.join(shims, "ld")
    real = _real_collect2()
    if real is None:  # this gcc has no collect2, and would have run the linker itself
        run_as_linker([as_ld, *words], diagnostics)
        return 0

    linker = linker_run_by(real, words, Children(dict(os.environ)), user_cache())
    if linker and is_ours(linker):
        _note_that_it_finds_our_ld(real, shims)
        return replace_process([real, *words], given_environment())
    run_as_linker([as_ld, f"--linker-path={real}", *words], diagnostics)
    return 0


def run_as_collect_ld(argv: list[str], diagnostics: Diagnostics) -> int:
    """Do the link as the `ld` that `-fuse-ld=` chooses, which collect2 leaves to `collect-ld`. Return the status."""
    shim, *given = argv
    name = "ld"
    arguments = []
    for argument in ResponseFiles().expand(given, GNU):
        choices = [word for word in argument.words if word.startswith(_CHOOSES_THE_LINKER)]
        if choices:
            name = "ld." + choices[-1].removeprefix(_CHOOSES_THE_LINKER)
            arguments += [word for word in argument.words if word not in choices]
        else:
            arguments.append(argument.given)

    shims = os.path.dirname(os.path.dirname(shim))
    run_as_linker([os.path.join(shims, name), *arguments], diagnostics)
    return 0


def _real_collect2() -> str | None:
    """Return the collect2 that gcc would have run without us. gcc lists its folders in COMPILER_PATH."""
    for folder in filter(None, os.environ.get("COMPILER_PATH", "").split(os.pathsep)):
        path = program_in(folder, COLLECT2)
        if path and not is_ours(path):
            return path
    return None


def _note_that_it_finds_our_ld(collect2: str, shims: str) -> None:
    """Record that this collect2 runs our `ld`, so that the shim's shell code can start it without Python.

    If the record cannot be written, later links are only slower.
    """
    notes = os.path.abspath(os.path.join(shims, FINDS_OUR_LD))
    path = notes + collect2
    if os.path.isabs(collect2) and os.path.normpath(path).startswith(notes + os.sep):
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "wb").close()
