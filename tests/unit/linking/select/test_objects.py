from unit_values import link_in

from pylinkwrap.linking.select.code import collect_device_code
from pylinkwrap.linking.select.objects import select_objects


def test_the_code_of_members_that_the_host_leaves_is_lazy(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    _, a, b = project.two_kernels()
    link = link_in(project.folder, words=["-shared", "-u", "b", project.archive("libk.a", a, b)])
    code = collect_device_code(link, select_objects(link))
    assert [(piece.label, piece.runtime, piece.lazy) for piece in code] == [
        ("libk.a(b.o)", "openmp", False),
        ("libk.a(a.o)", "openmp", True),
    ]
