"""The parser of LLVM IR text, as clang prints it.

    @NAME = WORDS global|constant TYPE INITIALIZER, ...
    @NAME = WORDS alias|ifunc TYPE, ALIASEE
    define WORDS @NAME(PARAMETERS) ... {
      BODY
    }
    declare WORDS @NAME(PARAMETERS) ...
    %NAME = type ...      $NAME = comdat KIND      attributes #N = {...}      !N = ...      !NAME = ...

WORDS hold the linkage, the visibility, and the address space or the calling convention and the return type. The parser
cuts the text into globals and leaves their bodies as text, which keeps it fast on modules of many megabytes. It loses
nothing: an edit replaces the text of some globals, and every other byte stays.

A global that does not fit this layout raises `UnsupportedIR`. Any other statement that we do not know, such as
`module asm`, is kept as it is, and an edit of a symbol that such a statement mentions is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.formats.binary import decode
from pylinkwrap.ir.names import IDENTIFIER, NAME, STRING, name_of, names_in, unescaped

LOCAL_LINKAGES = frozenset([b"private", b"internal"])
ODR_LINKAGES = frozenset([b"weak_odr", b"linkonce_odr"])
WEAK_LINKAGES = frozenset([b"weak", b"linkonce", b"common"])
DECLARING_LINKAGES = frozenset([b"external", b"extern_weak"])
LINKAGES = LOCAL_LINKAGES | ODR_LINKAGES | WEAK_LINKAGES | DECLARING_LINKAGES | {b"available_externally", b"appending"}

# A pattern for a line starts with a newline, which `re` finds several times faster than `^`.
_START_OF_GLOBAL = re.compile(rb"\n(?:@|define |declare )")
_FUNCTION = re.compile(rb'(define|declare) ([^\n@"]*(?:' + STRING + rb'[^\n@"]*)*)(' + NAME + rb")(\([^\n]*)")
_VARIABLE = re.compile(rb"(" + NAME + rb') = ([^\n"]*?)\b(global|constant|alias|ifunc) ([^\n]*)')
_TYPE = re.compile(rb"\n(%" + IDENTIFIER + rb") = ([^\n]*)")
_ATTRIBUTE_GROUP = re.compile(rb"\nattributes (#\d+) = ([^\n]*)")
_METADATA_NODE = re.compile(rb"\n(!\d+) = ([^\n]*)")
_NAMED_METADATA = re.compile(rb"\n(![^\d\s]\S*)")
_COMDAT = re.compile(rb"\n(\$" + IDENTIFIER + rb") = comdat (\w+)")
_TARGET = re.compile(rb"\ntarget [^\n]*")
_TRIPLE = re.compile(rb'\ntarget triple = "([^"\n]*)')
_UNKNOWN_STATEMENT = re.compile(rb"\n(?![%$;!]|attributes |target |source_filename )( *\S[^\n]*)")
_CODE_OBJECT_VERSION = re.compile(rb'!\{i32 \d+, !"amdhsa_code_object_version", i32 (\d+)\}')

_GROUP_OF_FUNCTION = re.compile(rb" (#\d+)")
_COMDAT_CLAUSE_OR_STRING = re.compile(rb",? comdat(?:\((\$" + IDENTIFIER + rb")\))?(?=[ ,]|$)|" + STRING)
_SYMBOL_LIKE = re.compile(rb"[\w$.]+")


class Form(Enum):
    """The keyword that introduces a global."""

    DEFINE = b"define"
    DECLARE = b"declare"
    GLOBAL = b"global"
    CONSTANT = b"constant"
    ALIAS = b"alias"
    IFUNC = b"ifunc"


_FORMS = {form.value: form for form in Form}


class Global(NamedTuple):
    """A function, a variable, an alias or an ifunc, whether it is defined or only declared."""

    name: str
    spelling: bytes  # with its @
    form: Form
    prefix: bytes  # WORDS, as written and with the space after them
    rest: bytes  # what follows a function's name, or any other global's keyword
    start: int  # in the module's text
    end: int

    @property
    def words(self) -> list[bytes]:
        """Return the keywords in the prefix, such as the linkage and the visibility."""
        return self.prefix.split()

    @property
    def head(self) -> bytes:
        """Return the first line of `rest`, which is all of it unless this is the definition of a function."""
        end = self.rest.find(b"\n")
        return self.rest if end < 0 else self.rest[:end]

    @property
    def body(self) -> bytes:
        """Return the lines of a function after its head."""
        return self.rest.partition(b"\n")[2]

    @property
    def text(self) -> bytes:
        """Return the global's whole statement as IR text."""
        keyword: bytes = self.form.value
        if self.is_function:
            return b"%s %s%s%s" % (keyword, self.prefix, self.spelling, self.rest)
        return b"%s = %s%s %s" % (self.spelling, self.prefix, keyword, self.rest)

    @property
    def linkage(self) -> bytes | None:
        """Return the keyword of the linkage. An ordinary external definition has none."""
        first_word = self.prefix.partition(b" ")[0]
        return first_word if first_word in LINKAGES else None

    @property
    def is_function(self) -> bool:
        return self.form in (Form.DEFINE, Form.DECLARE)

    @property
    def is_indirect(self) -> bool:
        """Tell whether this is an alias or an ifunc. LLVM requires what either points at to be a definition."""
        return self.form in (Form.ALIAS, Form.IFUNC)

    @property
    def is_declaration(self) -> bool:
        return self.form is Form.DECLARE or self.linkage in DECLARING_LINKAGES

    @property
    def is_local(self) -> bool:
        return self.linkage in LOCAL_LINKAGES

    @property
    def comdat(self) -> bytes | None:
        """Return the `$name` of the comdat that the global says it is in. A bare `comdat` means its own name."""
        clause = self._comdat_clause()
        if clause is None:
            return None
        return clause[1] or b"$" + self.spelling[1:]

    def with_comdat(self, comdat: bytes | None) -> Global:
        """Return the global with another comdat in the place of the one that it has, or with none."""
        clause = self._comdat_clause()
        if clause is None:
            return self
        replacement = b""
        if comdat is not None:
            replacement = b"%s comdat(%s)" % (b"" if self.is_function else b",", comdat)
        return self._replace(rest=self.rest[: clause.start()] + replacement + self.rest[clause.end() :])

    def with_words(self, *, first: bytes = b"", without: frozenset[bytes] = frozenset()) -> Global:
        """Return the global with `first` before its words, and without some of the words."""
        words = [word for word in self.prefix.split(b" ") if word not in without]
        if first:
            words.insert(0, first)
        return self._replace(prefix=b" ".join(words))

    def _comdat_clause(self) -> re.Match[bytes] | None:
        """Return the match of the global's `comdat` clause, or None. The word does not count inside a string."""
        head = self.head.rstrip()
        if b" comdat" not in head:
            return None
        for match in _COMDAT_CLAUSE_OR_STRING.finditer(head):
            if not match[0].startswith(b'"'):
                return match
        return None


class Module:
    """A parsed module. It never changes; an edit returns a new one."""

    def __init__(self, text: bytes) -> None:
        """Parse the text. Raise UnsupportedIR if one of its globals does not have the layout that clang prints."""
        self.text = text
        self.globals: list[Global] = []  # in the order of the text

        # With a newline before the first line, a match starts at the offset that its line has in `text`.
        lines = b"\n" + text
        between = []
        end = 0
        while match := _START_OF_GLOBAL.search(lines, end):
            between.append(lines[end : match.start()])
            self.globals.append(_parse_global(text, match.start()))
            end = self.globals[-1].end + 1
        between.append(lines[end:])
        self._other_lines = b"".join(between)  # each starts with its newline

    @cached_property
    def by_name(self) -> dict[str, Global]:
        return {value.name: value for value in self.globals}

    @property
    def triple(self) -> str | None:
        match = _TRIPLE.search(self._other_lines)
        return decode(match[1]) if match else None

    @property
    def is_for_nvptx(self) -> bool:
        return (self.triple or "").startswith("nvptx")

    @property
    def target_lines(self) -> bytes:
        """Return the lines with the data layout and the triple, each after a newline."""
        return b"".join(_TARGET.findall(self._other_lines))

    @property
    def code_object_version(self) -> int | None:
        """Return the module flag with AMDGPU's code object version, such as 500 for version 5."""
        match = _CODE_OBJECT_VERSION.search(self._other_lines)
        return int(match[1]) if match else None

    @cached_property
    def types(self) -> dict[bytes, bytes]:
        """Map each `%name` of a struct to its layout."""
        return dict(_TYPE.findall(self._other_lines))

    @cached_property
    def attribute_groups(self) -> dict[bytes, bytes]:
        """Map each `#number` to its attributes."""
        return dict(_ATTRIBUTE_GROUP.findall(self._other_lines))

    @cached_property
    def metadata(self) -> dict[bytes, bytes]:
        """Map each `!number` to its node."""
        return dict(_METADATA_NODE.findall(self._other_lines))

    @property
    def named_metadata(self) -> set[str]:
        """Return the names of the named metadata, such as `!llvm.ident`."""
        return set(map(decode, _NAMED_METADATA.findall(self._other_lines)))

    @cached_property
    def comdats(self) -> dict[bytes, bytes]:
        """Map each `$name` of a comdat to its selection kind, such as `any`."""
        return dict(_COMDAT.findall(self._other_lines))

    @cached_property
    def unknown_statements(self) -> list[bytes]:
        """Return the lines that we do not understand. Assembly outside functions is among them."""
        return _UNKNOWN_STATEMENT.findall(self._other_lines)

    def names_in_unknown_statements(self) -> set[str]:
        """Return every word in the unknown statements that could be a symbol."""
        text = unescaped(b"\n".join(self.unknown_statements))
        return set(map(decode, _SYMBOL_LIKE.findall(text))) | names_in(text)

    def attributes_of(self, function: Global) -> bytes:
        """Return the attribute group of a function, which is empty if it has none."""
        group = _GROUP_OF_FUNCTION.search(function.head)
        return self.attribute_groups.get(group[1], b"") if group else b""

    def aliasee_of(self, indirect: Global) -> Global:
        """Return the global that an alias points into, or the resolver of an ifunc."""
        names = names_in(indirect.rest)
        if len(names) != 1 or not names <= self.by_name.keys():
            raise UnsupportedIR(f"pylinkwrap cannot tell what {indirect.name} is an alias of")
        return self.by_name[names.pop()]

    def object_of(self, value: Global) -> Global:
        """Return the global at the end of a chain of aliases, which is `value` itself if that is no alias."""
        seen = set()
        while value.form is Form.ALIAS:
            if value.name in seen:
                raise UnsupportedIR(f"{value.name} is an alias of itself")
            seen.add(value.name)
            value = self.aliasee_of(value)
        return value

    def with_replaced(self, replacements: Iterable[tuple[Global, bytes]]) -> Module:
        """Return the module with new text in the place of each of these globals."""
        pieces = []
        end = 0
        for old, new_text in sorted(replacements, key=lambda replacement: replacement[0].start):
            pieces += [self.text[end : old.start], new_text]
            end = old.end
        if not pieces:
            return self
        pieces.append(self.text[end:])
        return Module(b"".join(pieces))


def _parse_global(text: bytes, start: int) -> Global:
    """Parse the global whose statement begins at `start`. Raise UnsupportedIR if its layout is not known."""
    if match := _VARIABLE.match(text, start):
        spelling, prefix, keyword, rest = match.groups()
        return Global(name_of(spelling), spelling, _FORMS[keyword], prefix, rest, start, match.end())

    match = _FUNCTION.match(text, start)
    if match is None:
        line = text[start : start + 100].partition(b"\n")[0]
        raise UnsupportedIR(f"pylinkwrap does not understand this line of its LLVM IR: {decode(line)}")
    keyword, prefix, spelling, rest = match.groups()
    end = match.end()
    if keyword == b"define":
        closing_brace = text.find(b"\n}", end)
        if closing_brace < 0 or not rest.rstrip().endswith(b"{"):
            raise UnsupportedIR(f"pylinkwrap cannot find the body of {name_of(spelling)} in its LLVM IR")
        end = closing_brace + 2
        rest = text[match.end(3) : end]
    return Global(name_of(spelling), spelling, _FORMS[keyword], prefix, rest, start, end)
