"""The objects that stand where nvcc's link would put that of its `link.stub`."""

from __future__ import annotations

import os
from struct import pack

from pylinkwrap.context import Context
from pylinkwrap.formats import trampolines
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import HIDDEN, DataObject
from pylinkwrap.host_linker.platform import compiled_once, host_platform
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, wrapper_for
from pylinkwrap.runtimes.table import runtime_for

_SOURCE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "registration.c")
_WITH_PARTS = 2  # the version of a wrapper that lists the fat binaries which it was linked from


def registration_objects(
    fat_binary: list[Extent], awaited: list[str], wrapped: set[str], inputs: Inputs, context: Context
) -> tuple[str, ...]:
    """The calls of those of the awaited functions that are `wrapped` reach us through the linker's --wrap."""
    platform = host_platform(inputs, context.options.host_triple)
    data = DataObject(platform.container)
    store, wrapper = data.section(LINKED_SECTION), data.section(".nvFatBinSegment", writable=True)
    store.label("fat_binary")
    store.add_extents(fat_binary)
    wrapper.label("wrapper")
    wrapper.add(pack("<II", runtime_for("cuda").wrapper_magic, _WITH_PARTS))
    wrapper.add_pointer("fat_binary")
    wrapper.add_pointer("parts")
    variables = data.variables
    variables.label("__pylinkwrap_nvcc", HIDDEN)
    variables.add_pointer("wrapper")
    variables.add_pointer("registrars")
    variables.add_words(len(awaited))
    for name in ("parts", "registrars"):
        variables.label(name)
        variables.add(bytes(8 * (len(awaited) + 1)))
    for name in awaited:  # these make the host take each member, whose constructor has to run
        variables.add_pointer(wrapper_for(name))
    names = ["__wrap_" + name if name in wrapped else name for name in awaited]
    sections = [*data.sections.values(), trampolines.aliases(platform.machine, names, "__pylinkwrap_nvcc_arrive")]
    code = compiled_once("nvcc", [_SOURCE], [], platform, context)
    return code, context.runner.write("nvcc-registration.o", platform.data_object(sections))
