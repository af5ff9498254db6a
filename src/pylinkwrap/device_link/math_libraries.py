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
    code = [piece for piece in plan.symbols.objects if piece.may_name(*map(encode, beginnings))]
    undefined = plan.symbols.with_objects([piece._replace(lazy=False) for piece in code]).undefined()
    wanted = {name for name in undefined if name.startswith(beginnings)}
    if not wanted - Index(own_libraries).defined(wanted):
        return link
    paths = find(link)
    libraries = [piece for path in paths for piece in code_in_file(path, link.target, lambda _machine: True)]
    libraries = [modernised(piece, link.parent)._replace(lazy=True) for piece in libraries]
    supplied = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(plan.taken)
    plan = plan.with_code(plan.symbols.objects + libraries)
    return link._replace(plan=plan._replace(dispensable=plan.dispensable | supplied))
