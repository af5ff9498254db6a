import itertools

import pytest

from pylinkwrap.devices.table import arguments_for, parse_target
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.linking.plan.images import one_for_each_target
from pylinkwrap.model.code import DeviceObject


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("x86_64-pc-linux-gnu", "generic"), ("x86_64-linux-gnu", "")),
        (("arm64-unknown-linux", ""), ("aarch64-unknown-linux-gnu", "")),
        (("amdgpu9.08-amd-amdhsa", ""), ("amdgcn-amd-amdhsa-", "gfx908")),
        (("amdgcn--amdhsa", "gfx90a:xnack+:sramecc-"), ("amdgcn-amd-amdhsa", "gfx90a:sramecc-:xnack+")),
        (("nvptx64", "sm_80"), ("nvptx64-nvidia-cuda", "sm_80")),
    ],
)
def test_spellings_of_one_target(one, other):
    assert parse_target(*one).key == parse_target(*other).key


def test_plans_do_not_depend_on_the_order_of_the_code():
    archs = ["generic", "gfx90a", "gfx90a:xnack+", "gfx9-generic", "gfx908"]
    for order in itertools.permutations(archs):
        code = [
            DeviceObject(
                ObjectId.named(arch), parse_target("amdgcn-amd-amdhsa", arch), "hip", ByteRange.of_bytes(b""), False
            )
            for arch in order
        ]
        assert [(plan.target.arch, {each.label for each in plan.required}) for plan in one_for_each_target(code)] == [
            ("gfx9-generic", {"generic", "gfx9-generic"}),
            ("gfx908", {"generic", "gfx908"}),
            ("gfx90a:xnack+", {"generic", "gfx90a", "gfx90a:xnack+"}),
        ]


def test_arguments_for_a_target():
    given = ("x86_64-linux-gnu=-a=1", "nvptx64=-b", "--c=d", "dir/e=f.o", "=-g", "-h")
    assert arguments_for(parse_target("x86_64-pc-linux-gnu"), given) == ["-a=1", "--c=d", "dir/e=f.o", "-g", "-h"]


def test_a_keyword_with_dashes_is_not_taken_for_a_triple():
    keywords = ("max-page-size=65536", "dead-reloc-in-nonalloc=.debug=0", "start-stop-visibility=hidden", "a-b-c=1")
    for_others = ("riscv64-unknown-elf=-a", "aarch64-linux-gnu=-b")
    assert arguments_for(parse_target("x86_64-pc-linux-gnu"), keywords + for_others) == list(keywords)
