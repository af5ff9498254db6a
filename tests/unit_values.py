"""Small values for unit tests."""

import os

from pylinkwrap.devices.table import parse_target
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import CURRENT, SHARED_SECTION, Entry
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.invocation import read_invocation
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import collect_inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SearchingLinker, SearchRules
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.linking.start import read_inputs
from pylinkwrap.model.explanation import Explanation
from pylinkwrap.model.image import Image, ImageContents
from pylinkwrap.model.link import Link
from pylinkwrap.producers.table import scanner
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.process import Children
from pylinkwrap.system.workspace import Workspace
from pylinkwrap.toolchain.resolved import Toolchains


def entry(name, kind_number=1, size=0, flags=0):
    return Entry(name, kind_number, size, flags, SHARED_SECTION, CURRENT)


def host_object(name, *entries, **fields):
    return HostObject(ObjectId(name, 0, 0), False, entries=entries, **fields)


def image(kernels=(), variables=(), kind="openmp", arch="gfx90a"):
    contents = ImageContents({name: f"{name}.kd" for name in kernels}, frozenset(variables))
    return Image(parse_target("amdgcn-amd-amdhsa", arch), (kind,), ByteRange.of_bytes(b"an image"), contents)


NO_CACHE = Cache(os.devnull, reuses_results=False)


def inputs_of(*words, cache=NO_CACHE, **habits):
    return collect_inputs(
        ld.read("ld", list(map(str, words))), SearchingLinker(SearchRules(**habits)), scanner(), cache
    )


def link_in(folder, runner_class=Runner, words=(), **options):
    """Return a link of these arguments of ld, with its cache and its temporary files in the folder."""
    cache, children = Cache(str(folder / "cache")), Children({**os.environ, "TMPDIR": str(folder)})
    runner = runner_class(Workspace(children.environment), cache, children)
    linker = RealLinker(read_invocation(["ld", *words], lambda _: "/usr/bin/ld", children, cache), runner)
    return Link(
        Options(**options),
        linker,
        read_inputs(linker),
        runner,
        Diagnostics(1, 2),
        Toolchains(cache),
        Explanation(is_wanted=False),
    )
