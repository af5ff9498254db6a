"""The link.exe dialect: Microsoft's linker and lld-link.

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
    """(name in lower case, value); the name is '' for an input, with the path as its value."""
    name, colon, value = word[1:].partition(":")
    if word.startswith("-") and name:
        return name.lower(), value
    plain = colon and name.replace("-", "").isalnum() and not os.path.exists(word)
    if word.startswith("/") and (plain or name.lower() in _FLAGS):
        return name.lower(), value
    return "", word


def split_options(words: list[str]) -> Iterator[tuple[str, str]]:
    return map(option, words[2:] if words[:1] == ["-flavor"] else words)


def takes_value(word: str) -> bool:
    return word == "-flavor"


def library_file(name: str) -> str:
    return name if os.path.splitext(name)[1] else name + ".lib"


def read(linker: str, given: list[str]) -> LinkCommand:
    variables = {} if ("lldignoreenv", "") in split_options(given) else os.environ
    before, after = (split(os.fsencode(variables.get(name, "")), WINDOWS) for name in ("LINK", "_LINK_"))
    if line.is_llvms(linker):  # it puts both in front
        before, after = after + before, []
    flavor = given[:2] if given[:1] == ["-flavor"] else []
    words = flavor + before + given[len(flavor) :] + after
    options = list(split_options(words))
    last = dict(options)
    all_whole = ("wholearchive", "") in options
    requests, lazy = [], False
    for name, value in options:
        if name in ("start-lib", "end-lib"):
            lazy = name == "start-lib"
        elif name in ("", "wholearchive") and value:
            requests.append(InputRequest(value, line.FILE, True, all_whole or bool(name), lazy))
        elif name == "defaultlib":
            requests.append(InputRequest(library_file(value), line.DEFAULT_LIBRARY, True))
    dirs = [value for name, value in options if name == "libpath"]
    dirs += [folder for folder in variables.get("LIB", "").split(";") if folder]
    first = next((request.name for request in requests if request.how == line.FILE), "")
    stem = os.path.splitext(os.path.basename(first))[0]
    extension = ".dll" if "dll" in last else ".sys" if "driver" in last else ".exe"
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
    """Order means nothing to these linkers, except that the first object names the output. So we go last."""
    brackets = [name for name, _ in split_options(command.words) if name in ("start-lib", "end-lib")]
    closing = ["/end-lib"] if brackets[-1:] == ["start-lib"] and additions != Additions() else []
    output = ["/out:" + additions.output] if additions.output else []
    return [], [*closing, *additions.objects, *additions.options, *output]


DIALECT = Dialect(line.LINK, WINDOWS, takes_value, lambda linker, words, _children: read(linker, words), surround)
