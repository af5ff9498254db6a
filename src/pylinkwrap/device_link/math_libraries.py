"""The vendors' bitcode libraries, which a compiler for C links in by itself and rustc does not."""

from __future__ import annotations

from pylinkwrap.device_link.editing import modernised
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats.binary import encode
from pylinkwrap.host.inputs.index import SymbolFinder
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
    code = [device_object for device_object in plan.symbols.objects if device_object.may_name(*map(encode, beginnings))]
    undefined = plan.symbols.with_objects([device_object._replace(lazy=False) for device_object in code]).undefined()
    wanted = {name for name in undefined if name.startswith(beginnings)}
    if not wanted - SymbolFinder(own_libraries).defined(wanted):
        return link
    paths = find(link)
    libraries = [
        device_object for path in paths for device_object in code_in_file(path, link.target, lambda _machine: True)
    ]
    libraries = [modernised(device_object, link.parent)._replace(lazy=True) for device_object in libraries]
    supplied = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(plan.required)
    plan = plan.with_code(plan.symbols.objects + libraries)
    return link._replace(plan=plan._replace(internalisable=plan.internalisable | supplied))
