"""The vendors' bitcode libraries, which a compiler for C links in by itself and rustc does not."""

from __future__ import annotations

from pylinkwrap.device_link.editing import modernised
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import encode
from pylinkwrap.host.inputs.index import Index
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.code import code_in_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def with_math_libraries(
    link: DeviceLink,
    own_libraries: list[InputFile],
    beginnings: tuple[str, ...],
    find: Callable[[DeviceLink], list[str]],
) -> DeviceLink:
    """They are offered last, and only if the code calls something of theirs that the user has not supplied.

    Their symbols have these `beginnings`, and `find` gives their paths.
    """
    plan = link.plan
    code = [piece for piece in plan.taken + plan.lazy if piece.may_name(*map(encode, beginnings))]
    symbols = [symbol for piece in code for symbol in piece.symbols() if symbol.name.startswith(beginnings)]
    wanted = {symbol.name for symbol in symbols} - {symbol.name for symbol in symbols if symbol.defined}
    if not wanted - Index(own_libraries).defined(wanted):
        return link
    paths = find(link)
    libraries = [piece for path in paths for piece in code_in_file(path, link.target, lambda _machine: True)]
    libraries = [modernised(piece, link.parent) for piece in libraries]
    supplied = {symbol.name for piece in libraries for symbol in piece.symbols() if symbol.defined}
    supplied -= {symbol.name for piece in plan.taken for symbol in piece.symbols() if symbol.defined}
    lazy = plan.lazy + [piece._replace(lazy=True) for piece in libraries]
    return link._replace(plan=plan._replace(lazy=lazy, dispensable=plan.dispensable | supplied))
