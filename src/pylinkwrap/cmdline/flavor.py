"""Which linker the real one is, and where it looks by itself. Asked only when the answer matters."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import CC, LINK, all_words
from pylinkwrap.formats import script
from pylinkwrap.system import process
from pylinkwrap.system.digests import file_identity, make_key
from pylinkwrap.system.places import listed_folders, program_in, program_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.jobs.cache import Cache

BFD, GOLD, LLD, MOLD, MSVC, UNKNOWN = "bfd", "gold", "lld", "mold", "link.exe", "unknown"
_BANNERS = (("mold", MOLD), ("LLD", LLD), ("GNU gold", GOLD), ("GNU ld", BFD))
_CHOOSES_LINKER = ("-fuse-ld=", "--ld-path=", "-B", "--target=", "-m")
_NO_SUCH_LIBRARY = "pylinkwrap-no-such-library"


def linker_flavor(invocation: Invocation, cache: Cache) -> str:
    linker = invocation.line.linker
    name = program_name(os.path.realpath(linker) if os.path.dirname(linker) else linker)
    parts = name.replace(".", "-").split("-")
    for flavor in (LLD, MOLD, GOLD, BFD):
        if flavor in parts:
            return flavor
    if invocation.line.syntax == LINK and name.lower() == "link":
        return MSVC
    banner = _ask(invocation, ["--version"], cache)
    return next((flavor for text, flavor in _BANNERS if text in banner), UNKNOWN)


def builtin_search_dirs(invocation: Invocation, cache: Cache) -> list[str]:
    """GNU ld has them in its default script, gold in its code, the others not at all."""
    flavor, line = linker_flavor(invocation, cache), invocation.line
    if not line.uses_builtin_dirs or flavor not in (BFD, GOLD):
        return []
    if flavor == BFD:
        emulation = [word for pair in zip(line.words, line.words[1:], strict=False) if pair[0] == "-m" for word in pair]
        commands = script.read_script(_ask(invocation, [*emulation, "--verbose"], cache).partition("=====")[2])
        return [command.name for command in commands if command.action == script.SEARCH_DIR]
    attempts = _ask(invocation, ["--verbose", "-l" + _NO_SUCH_LIBRARY, "-o", os.devnull], cache).split(
        "Attempt to open "
    )
    ending = f"/lib{_NO_SUCH_LIBRARY}.a failed"
    return ["=" + text.partition(ending)[0][1:] for text in attempts if ending in text and text.startswith("//")]


def _ask(invocation: Invocation, question: list[str], cache: Cache) -> str:
    argv = [invocation.linker, *question]
    if invocation.dialect.name == CC:
        name = invocation.line.linker
        if program_name(name) in ("", "collect2"):
            choices = [word for word in all_words(invocation.arguments) if word.startswith(_CHOOSES_LINKER)]
            name = process.run([invocation.linker, *choices, "-print-prog-name=ld"], capture=True).stdout.strip()
        argv = [_behind_driver(name), *question]
    key = make_key("linker", [("identity", file_identity(argv[0])), *(("word", word) for word in argv)])
    answer = cache.recall(key)
    if answer is None:
        if not os.path.isfile(argv[0]):
            return ""  # the link itself will say that it is missing
        finished = process.run(argv, capture=True, variables={"LC_ALL": "C"})
        answer = finished.stdout + finished.stderr
        cache.remember(key, answer)
    return str(answer)


def _behind_driver(name: str) -> str:
    found = (program_in(folder, name) for folder in listed_folders("PATH"))
    return name if os.path.dirname(name) else next(filter(None, found), name)
