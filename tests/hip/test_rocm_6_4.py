"""What ROCm 6.4 loads and ROCm 6.3 does not. These tests run under `-e llvm-next`, on the emulator."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip

pytestmark = pytest.mark.llvm_next
KERNEL = """__global__ void NAME_kernel(int *out) { *out = VALUE; }
int NAME() { int *out = mapped<int>(1); NAME_kernel<<<1, 1>>>(out); finish(); return *out; }"""
MAIN = 'int a(), b(); int main() { printf("%d %d", a(), b()); }'


def two_kernels(project, *flags, **options):
    sources = {"a": KERNEL.replace("VALUE", "1"), "b": KERNEL.replace("VALUE", "2") + MAIN}
    return [hip_object(project, name, text.replace("NAME", name), *flags, **options) for name, text in sources.items()]


@pytest.mark.parametrize("options", [(), ("--compress",), ("--device-lto=incremental",)], ids=str)
@pytest.mark.parametrize(
    ("family", "gpu"), [("gfx10-3-generic", "gfx1030"), ("gfx11-generic", "gfx1100"), ("gfx12-generic", "gfx1200")]
)
def test_a_generic_processor(project, emulator, family, gpu, options):
    link_hip(project, *two_kernels(project, arch=family), *options)
    assert emulator.output(project, arch=gpu) == "1 2"


@pytest.mark.parametrize("version", ["2", "3"])
def test_each_version_of_the_compressed_bundle(project, emulator, version):
    link_hip(project, *two_kernels(project), "--compress", env={"COMPRESSED_BUNDLE_FORMAT_VERSION": version})
    assert b"CCOB" + bytes([int(version)]) in (project / "app").read_bytes()
    assert emulator.output(project) == "1 2"


@pytest.mark.parametrize("loading", ["0", "1"], ids=["eager", "deferred"])
def test_several_compressed_bundles_beside_a_managed_variable(project, emulator, loading):
    objects = two_kernels(project, "--no-offload-new-driver", rdc=False)
    managed = "__managed__ int m = 1; __global__ void use() { m++; }"
    objects.insert(0, hip_object(project, "m", managed, "--no-offload-new-driver", rdc=False))
    project.run("g++", *objects, *HIP_RUNTIME, "-o", "plain")
    project.run("pylinkwrap", "shrink", "--compress=zstd", "plain", "-o", "app")
    assert (project / "app").read_bytes().count(b"CCOB") == 3
    assert emulator.output(project, env={"HIP_ENABLE_DEFERRED_LOADING": loading}) == "1 2"
