import pytest

from pylinkwrap.devices.table import parse_target
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.linking.plan.images import assign_runtimes, one_for_each_target
from pylinkwrap.model.code import DeviceObject


@pytest.mark.parametrize(
    ("code_kinds", "entry_kinds", "expected"),
    [
        (["hip"], {"openmp"}, ("hip",)),
        ([""], {"hip", "cuda"}, ("hip",)),
        (["", "hip"], {"openmp"}, ("hip", "openmp")),
        ([""], set(), ("openmp",)),
    ],
)
def test_plain_code_goes_to_the_runtimes_that_have_entries_and_can_run_it(code_kinds, entry_kinds, expected):
    target = parse_target("amdgcn-amd-amdhsa", "gfx90a")
    plans = one_for_each_target(
        [DeviceObject(ObjectId.named("a.o"), target, kind, ByteRange.of_bytes(b""), False) for kind in code_kinds]
    )
    assert [plan.runtimes for plan in assign_runtimes(plans, entry_kinds, Options())] == [expected]
