"""This module parses the link.exe dialect, which Microsoft's linker and lld-link use.

An option is /NAME[:VALUE] or -NAME[:VALUE] in any letter case. A word that starts with / and names no
option is a path, as it is for lld-link on Unix.
"""

from __future__ import annotations

import os

from pylinkwrap.formats.object_file import COFF
from pylinkwrap.formats.response import WINDOWS, split
from pylinkwrap.host.arguments import line
from pylinkwrap.host.arguments.line import Additions, Dialect, InputRequest, LinkCommand

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

READS_FILE = ("def", "natvis", "manifestinput", "stub", "call-graph-ordering-file")
_FLAGS = frozenset(
    """? allowbind allowisolation appcontainer brepro build-id cetcompat debug dll driver dynamicbase end-lib
    fastfail fixed force functionpadmin help highentropyva ignoreidl incremental integritycheck kernel kill-at
    largeaddressaware lib lld-allow-duplicate-weak lldmap lldmingw lldsavetemps ltcg manifest map noentry noimplib
    nodefaultlib nologo noseh nxcompat profile release safeseh start-lib summary time tsaware verbose wholearchive
    wx""".split()
)
_MACHINES = {"x64": "x86_64", "amd64": "x86_64", "arm64": "aarch64", "x86": "i386", "i386": "i386"}


def option(word: str) -> tuple[str, str]:
    """Return a word's option name in lower case, and its value. For an input, return "" and the path."""
    name, colon, value = word[1:].partition(":")
    if word.startswith("-") and name:
        return name.lower(), value
    looks_like_option = colon and name.replace("-", "").isalnum() and not os.path.exists(word)
    if word.startswith("/") and (looks_like_option or name.lower() in _FLAGS):
        return name.lower(), value
    return "", word


def split_options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each argument, skipping a leading `-flavor link`."""
    return map(option, words[2:] if words[:1] == ["-flavor"] else words)


def takes_value(word: str) -> bool:
    """Tell whether this option takes the next word as its value."""
    return word == "-flavor"


def library_file(name: str) -> str:
    """Return a library's file name, adding .lib if it has no extension."""
    return name if os.path.splitext(name)[1] else name + ".lib"


def read(linker: str, given: list[str]) -> LinkCommand:
    """Parse the linker's arguments, and those in the variables LINK and _LINK_, into a `LinkCommand`."""
    variables = {} if ("lldignoreenv", "") in split_options(given) else os.environ
    before = split(os.fsencode(variables.get("LINK", "")), WINDOWS)
    after = split(os.fsencode(variables.get("_LINK_", "")), WINDOWS)
    if line.is_llvms(linker):  # lld-link puts both variables in front
        before = after + before
        after = []
    flavor = given[:2] if given[:1] == ["-flavor"] else []
    words = flavor + before + given[len(flavor) :] + after

    options = list(split_options(words))
    last = dict(options)
    all_whole = ("wholearchive", "") in options
    requests = []
    lazy = False
    for name, value in options:
        if name in ("start-lib", "end-lib"):
            lazy = name == "start-lib"
        elif name in ("", "wholearchive") and value:
            requests.append(InputRequest(value, line.FILE, True, all_whole or bool(name), lazy))
        elif name == "defaultlib":
            requests.append(InputRequest(library_file(value), line.DEFAULT_LIBRARY, True))
    dirs = [value for name, value in options if name == "libpath"]
    dirs += [folder for folder in variables.get("LIB", "").split(";") if folder]

    first_input = next((request.name for request in requests if request.how == line.FILE), "")
    stem = os.path.splitext(os.path.basename(first_input))[0]
    if "dll" in last:
        extension = ".dll"
    elif "driver" in last:
        extension = ".sys"
    else:
        extension = ".exe"
    return LinkCommand(
        words,
        requests,
        dirs,
        output=last.get("out") or (stem and stem + extension),
        output_kind=line.SHARED_LIBRARY if "dll" in last else line.EXECUTABLE,
        container=COFF,
        syntax=line.LINK,
        machine=_MACHINES.get(last.get("machine", "").lower(), ""),
        excluded_libraries=tuple(
            value and library_file(value).lower() for name, value in options if name == "nodefaultlib"
        ),
        only_asks=not last.keys().isdisjoint(("?", "help", "-help", "-version", "lib")),
        linker=linker,
        allows_duplicates=any(name == "force" and value.lower() in ("", "multiple") for name, value in options),
    )


def surround(command: LinkCommand, additions: Additions) -> tuple[list[str], list[str]]:
    """Return the words that go before and after the user's arguments.

    Order means nothing to these linkers, except that the first object names the output. So all our words go last.
    """
    brackets = [name for name, _ in split_options(command.words) if name in ("start-lib", "end-lib")]
    closing = ["/end-lib"] if brackets[-1:] == ["start-lib"] and additions != Additions() else []
    output = ["/out:" + additions.output] if additions.output else []
    return [], [*closing, *additions.objects, *additions.options, *output]


DIALECT = Dialect(line.LINK, WINDOWS, takes_value, lambda linker, words, _children: read(linker, words), surround)
