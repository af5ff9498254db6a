"""Adds a vendor's bitcode libraries, such as libdevice, to a device link.

clang links those in by itself, and rustc does not.
"""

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
    prefixes: tuple[str, ...],
    find: Callable[[DeviceLink], list[str]],
) -> DeviceLink:
    """Return the link with the vendor's libraries as its last lazy objects, if the code needs them.

    It does if it uses a symbol with one of these prefixes that the user's `own_libraries` do not define. `find` returns
    the paths of the vendor's libraries.
    """
    plan = link.plan
    callers = []
    for device_object in plan.symbols.objects:
        if device_object.may_name(*map(encode, prefixes)):
            callers.append(device_object._replace(lazy=False))
    needed = {name for name in plan.symbols.with_objects(callers).undefined() if name.startswith(prefixes)}
    if needed <= SymbolFinder(own_libraries).defined(needed):
        return link

    libraries = []
    for path in find(link):
        for library in code_in_file(path, link.target, lambda _machine: True):
            libraries.append(modernised(library, link.parent)._replace(lazy=True))
    supplied = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(plan.required)
    plan = plan.with_code(plan.symbols.objects + libraries)
    return link._replace(plan=plan._replace(internalisable=plan.internalisable | supplied))
