import pytest
from harness import ROOT

from pylinkwrap.errors import InputError
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.stored.shared_units import ExportedObject, SharedUnit
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.modules import LinkedModule, outermost, read_module

OFFERED = ROOT / "tests/released/d80f3de/liboffered.so"


def unit(name, *labels, has_state=False):
    pieces = tuple(
        ExportedObject(label, "openmp", "x86_64-linux-gnu", "", False, ByteRange.of_bytes(b"code")) for label in labels
    )
    return SharedUnit(f"id of {name}", name, 2, has_state, True, objects=pieces)


def test_a_module_tells_its_own_unit_and_its_state():
    module = read_module(str(OFFERED))
    assert (module.own.name, module.imported, module.own.has_state) == ("liboffered.so", [], True)
    assert read_module(str(OFFERED.with_name("libnames.so"))) is None


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "libnew.so").write_bytes(OFFERED.read_bytes().replace(b"PLWSHARE\1", b"PLWSHARE\2"))
    with pytest.raises(InputError, match=r"libnew\.so: .* needs a newer pylinkwrap"):
        read_module(str(tmp_path / "libnew.so"))


def test_the_outermost_are_those_that_none_took_in():
    inner, alone = LinkedModule("inner", unit("inner"), []), LinkedModule("alone", unit("alone"), [])
    outer = LinkedModule("outer", unit("outer"), [inner.own])
    assert outermost([inner, outer, alone]) == [outer, alone]


def test_pieces_with_one_name_stay_apart():
    first, second, runtime = device_objects_of(
        unit("libk.so", "libk.a(k.o)", "libk.a(k.o)", "libompdevice.a(all.o)"), None
    )
    assert first.label == second.label == "libk.so(libk.a(k.o))" and first.origin != second.origin
    assert [is_device_runtime(piece) for piece in (first, runtime)] == [False, True]
