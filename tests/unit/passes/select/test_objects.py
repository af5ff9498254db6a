from unit_values import context_in

from pylinkwrap.host.arguments.invocation import read_invocation
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import collect_inputs
from pylinkwrap.linking.read import Attempt
from pylinkwrap.linking.select.code import gather_device_code
from pylinkwrap.linking.select.objects import select_objects
from pylinkwrap.producers.table import scanner


def test_the_code_of_members_that_the_host_leaves_is_lazy(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    _, a, b = project.two_kernels()
    context, line = context_in(project.folder), ["ld", "-shared", "-u", "b", project.archive("libk.a", a, b)]
    linker = RealLinker(read_invocation(line, lambda _: "/usr/bin/ld", context.children, context.cache), context)
    inputs = collect_inputs(linker.line, linker, scanner(), context.cache)
    code = gather_device_code(select_objects(Attempt(linker, inputs), context), inputs, context)
    assert [(piece.label, piece.kind, piece.lazy) for piece in code] == [
        ("libk.a(b.o)", "openmp", False),
        ("libk.a(a.o)", "openmp", True),
    ]
