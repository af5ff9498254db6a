"""Writes the folder that users give to a compiler with `-B`.

It holds a *shim* under every name that a compiler may look for: a small script that starts this installation.
"""

from __future__ import annotations

import glob
import os
import platform
import shutil
import sys
import sysconfig
from contextlib import suppress

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.system.digests import digest
from pylinkwrap.system.places import PACKAGE, data_folder, first_program_in, program_name, spare_cache_folder
from pylinkwrap.system.quoting import posix_quote
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shims import (
    BUNDLER,
    COLLECT2,
    COLLECT_LD,
    DEVICE_LINKER,
    ENTRY_POINT,
    FINDS_OUR_LD,
    MARKER,
    ZIG,
    folders_on_path,
)

_NAMES = (
    "clang-linker-wrapper",
    "ld",
    "ld.bfd",
    "ld.gold",
    "ld.lld",
    "ld.mold",
    "ld.wild",
    "ld.pylinkwrap",
    "lld-link",
    "pylinkwrap",  # for cargo
)
# The subfolder that `pylinkwrap run` puts on PATH. It has only the linkers that exist, since builds probe for them.
ON_PATH = "path"
# The subfolder with `collect-ld`, which `pylinkwrap run` adds to COMPILER_PATH. commands/collect2.py says why.
FOR_MOVED_GCC = "moved-gcc"
_MAX_SHEBANG = 127
_OWNER = ".installation"  # the fields of `_owner`, separated by NULs
_SCRIPT = """import sys
sys.path += {path} if sys.version_info[:2] == {version} else []
try:
    {entry_point}
except ImportError:  # it was installed again, under another Python
    import site
    site.main()
    site.addsitedir(site.getusersitepackages())
    try:
        {entry_point}
    except ImportError:
        sys.exit(f"pylinkwrap: error: {{sys.argv[0]}} belongs to an installation for {{sys.executable}} that is gone."
                 " Install pylinkwrap there again, or give the build the folder that `pylinkwrap shims` prints now")
main()
"""
# clang calls the bundler twice for each object, and starting Python so often would be most of a relink.
# host/arguments/hip_link.py has the journal's format.
_ADDING_TO_THE_JOURNAL = r"""
name_journal() { shift 19; journal=${TMPDIR:-/tmp}/pylinkwrap-link-$PPID-$1; }
journal=
[ -r "/proc/$PPID/stat" ] && read -r status <"/proc/$PPID/stat" && name_journal ${status##*) }
if [ -f "$journal" ] && [ -O "$journal" ]; then
  printf '%s\0' "${0##*/}" "$#" "$@" >>"$journal"
  exit
fi
"""
# gcc runs this in every link, and most gccs go on to run our `ld`. commands/collect2.py has the whole story.
_RUNNING_THE_REAL_COLLECT2 = rf"""
IFS=:
set -f
kept=
for folder in $COMPILER_PATH; do
  [ -e "$folder/{MARKER}" ] && [ -e "$folder/{COLLECT_LD}" ] || kept=$kept${{kept:+:}}$folder
done
COMPILER_PATH=$kept
first_linker=
for folder in $COMPILER_PATH; do
  if [ -e "$folder/{MARKER}" ]; then
    first_linker=${{first_linker:-ours}}
    continue
  fi
  for name in ld ld.bfd ld.gold ld.lld ld.mold; do
    [ -x "$folder/$name" ] && first_linker=${{first_linker:-another}}
  done
  real=${{folder%/}}/collect2
  [ -x "$real" ] || continue
  [ -n "${NESTED}" ] && exec "$real" "$@"
  [ "$first_linker" = ours ] && [ "${{0%/*}}/{FINDS_OUR_LD}$real" -nt "$real" ] && exec "$real" "$@"
  break
done
"""


def install_shims_anywhere(without: str = os.pathsep) -> str:
    """Return a folder of shims whose path has none of the characters in `without`, for use in a variable.

    That is the default folder if it suits and can be written, and otherwise a temporary one. Raise LinkError if neither
    will do.
    """
    try:
        folder = install_shims()
        if set(folder).isdisjoint(without):
            return folder
        character = next(character for character in without if character in folder)
        failure = LinkError(f"{folder} cannot go into a variable, because of its '{character}'; set XDG_DATA_HOME")
    except LinkError as error:
        failure = error

    spare = spare_cache_folder(create=True)
    if spare is None or not set(spare).isdisjoint(without):
        raise failure
    return install_shims(os.path.join(spare, "shims", _installation_id()))


def write_launcher(name: str, command: list[str]) -> str:
    """Write a script of this name that runs a command with its own arguments appended, and return its path.

    The path depends only on the command, so that what the cache knows about the script stays valid.
    """
    script = os.fsencode(f'#!/bin/sh\nexec {" ".join(map(posix_quote, command))} "$@"\n')
    below = os.path.join("launchers", digest(ByteRange.of_bytes(script))[:12], name)
    try:
        _write_file(path := os.path.join(data_folder(), below), script)
    except OSError as error:
        spare = spare_cache_folder(create=True)
        if spare is None:
            raise LinkError(f"cannot write {path}: {error.strerror}; set XDG_DATA_HOME to a writable folder") from None
        _write_file(path := os.path.join(spare, below), script)
    return path


def _installation_id() -> str:
    """Return a name that depends only on where we are installed."""
    return digest(ByteRange.of_bytes(os.fsencode(os.path.realpath(sys.prefix) + os.pathsep + PACKAGE)))[:12]


def install_shims(folder: str = "") -> str:
    """Create or refresh the folder of shims, and return its path.

    The default path depends only on where we are installed.
    """
    is_default = not folder
    folder = os.path.abspath(folder or os.path.join(data_folder(), "shims", _installation_id()))

    suffix = ".exe" if os.name == "nt" else ""
    content = _windows_launcher() if os.name == "nt" else _script()
    installed = _installed_linkers()
    names = [*sorted({*_NAMES, *installed}), *(os.path.join(ON_PATH, name) for name in sorted(set(installed)))]
    programs = dict.fromkeys([name + suffix for name in names], content)
    if os.name != "nt":
        programs[COLLECT2] = _script(_RUNNING_THE_REAL_COLLECT2)
        programs[os.path.join(FOR_MOVED_GCC, COLLECT_LD)] = content
    if first_program_in(folders_on_path(), ZIG):
        programs[os.path.join(ON_PATH, ZIG + suffix)] = content
    if sys.platform == "linux":  # elsewhere we cannot see what the calling clang is doing
        programs |= dict.fromkeys((BUNDLER, DEVICE_LINKER), _script(_ADDING_TO_THE_JOURNAL))

    try:
        os.makedirs(folder, exist_ok=True)
        if os.listdir(folder) and not os.path.exists(os.path.join(folder, MARKER)):
            raise LinkError(f"{folder}: shims need a folder of their own, and this one is not empty")
        for name, program in programs.items():
            _write_program(os.path.join(folder, name), program)
        if is_default:
            _write_program(os.path.join(folder, _OWNER), b"\0".join(map(os.fsencode, _owner())), 0o644)
            _remove_orphans(os.path.dirname(folder))
    except OSError as error:
        raise LinkError(
            f"{folder}: cannot write the shims: {error.strerror}; name a folder: pylinkwrap shims DIR"
            ", or set XDG_DATA_HOME"
        ) from None
    return folder


def _owner() -> tuple[str, str, str]:
    """Return what identifies this installation: the machine, our package, and our program.

    The program keeps its path when the package is installed again under another Python.
    """
    root = os.stat(os.sep)
    machine = f"{platform.node()} {root.st_dev} {root.st_ino}"
    return machine, PACKAGE, os.path.join(os.path.dirname(sys.executable), "pylinkwrap")


def _remove_orphans(parent: str) -> None:
    """Remove the shim folders of this machine's installations that are gone.

    Another machine or a container may share the home folder, and we cannot see its installations.
    """
    for path in glob.glob(os.path.join(glob.escape(parent), "*", _OWNER)):
        with suppress(OSError), open(path, "rb") as file:
            machine, *paths = map(os.fsdecode, file.read().split(b"\0"))
            if machine == _owner()[0] and paths and not any(map(os.path.lexists, paths)):
                shutil.rmtree(os.path.dirname(path))


def _installed_linkers() -> list[str]:
    """Return the names of the linkers on PATH. Some have a version, as `-fuse-ld=lld-22` asks for."""
    names: list[str] = []
    for folder in folders_on_path():
        if os.path.isdir(folder):
            names += map(program_name, os.listdir(folder))
    return [name for name in names if (name == "ld" or name.startswith(("ld.", "lld-link"))) and name != "ld.so"]


def _script(shell_code: str = "") -> bytes:
    """Return the content of a shim. `shell_code` runs before Python starts.

    Python starts faster without `site`, so the script holds the search path that `site` gave us.
    """
    own_folder = os.path.dirname(os.path.abspath(sys.argv[0]))
    searched = sys.path if sys.flags.safe_path else sys.path[1:]
    folders = [folder for folder in searched if os.path.isabs(folder) and folder != own_folder]
    path = list(dict.fromkeys([*folders, os.path.dirname(PACKAGE)]))
    python = _lasting_python()
    start = f"#!{python} -IS\n"
    if shell_code or len(os.fsencode(start)) > _MAX_SHEBANG or len(start.split()) > 2:
        # To sh the second line is a command; to Python it is the start of a string.
        start = f'#!/bin/sh\n""":"\n{shell_code.lstrip()}exec {posix_quote(python)} -IS "$0" "$@"\n"""\n'
    return os.fsencode(start + _SCRIPT.format(path=ascii(path), version=sys.version_info[:2], entry_point=ENTRY_POINT))


def _lasting_python() -> str:
    """Return a path of this Python without a version, if it has one.

    A name such as python3.13 goes away when its environment is made again under another version.
    """
    plain = os.path.join(os.path.dirname(sys.executable), "python3")
    return plain if os.path.realpath(plain) == os.path.realpath(sys.executable) else sys.executable


def _windows_launcher() -> bytes:
    """Return the content of the `pylinkwrap.exe` that pip made. A copy of it under any name runs our entry point."""
    folders = [os.path.dirname(sys.argv[0]), sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "nt_user")]
    for folder in folders:
        path = os.path.join(folder, "pylinkwrap.exe")
        if os.path.isabs(folder) and os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    raise LinkError("pylinkwrap.exe was not found; on Windows, shims need an installation made by pip")


def _write_program(path: str, content: bytes, mode: int = 0o755) -> None:
    """Write a shim, and the file that marks its folder as ours."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not os.path.exists(marker := os.path.join(os.path.dirname(path), MARKER)):
        open(marker, "ab").close()
    _write_file(path, content, mode)


def _write_file(path: str, content: bytes, mode: int = 0o755) -> None:
    """Write a file atomically, unless it is current. Builds call `pylinkwrap shims` while other links run the shims."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read() == content:
                return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.draft"
    with open(draft, "wb") as file:
        file.write(content)
    os.chmod(draft, mode)
    os.replace(draft, path)
