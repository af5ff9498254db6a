"""A link prunes and compresses the fat binaries that its objects already have."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object, link_hip
from harness import UNPACKED, need
from nvidia_harness import gencode
from shrinking_harness import (
    MAIN,
    OLD,
    hip_objects,
    images_in,
    listed_by_cuobjdump,
    nvcc_objects,
    size_of,
    source_of,
)

import pylinkwrap

MANY_GPUS = (
    *gencode("sm_75", "sm_80", "sm_86", "sm_90", "sm_90a"),
    "-gencode=arch=compute_75,code=compute_75",
    "-gencode=arch=compute_90,code=compute_90",
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--offload-arch=sm_89", "sm_75.ptx sm_86.cubin"),
        ("--offload-arch=sm_89 --no-ptx", "sm_86.cubin"),
        ("--offload-arch=sm_80,sm_86 --no-ptx", "sm_80.cubin sm_86.cubin"),
        ("--offload-arch=sm_80,compute_90 --no-ptx", "sm_80.cubin sm_90.ptx"),
        ("--offload-arch=sm_80,compute_70 --no-ptx", "sm_75.ptx sm_80.cubin"),
        ("--offload-arch=sm_120 --no-ptx", "sm_90.ptx"),
        ("--offload-arch=sm_90 --no-ptx", "sm_90a.cubin"),
        ("--no-ptx", "sm_75.cubin sm_80.cubin sm_86.cubin sm_90.cubin sm_90a.cubin"),
    ],
)
def test_each_gpu_keeps_what_the_driver_would_choose(project, toolkit, options, expected):
    compiled = toolkit.compile(project, "a", source_of("a"), *MANY_GPUS, mode="-c")
    linker_options = ["-Xlinker", *" -Xlinker ".join(options.split()).split()]
    assert project.run(*toolkit.our_link(project, "-shared", compiled, *linker_options, "-o", "libk.so")).err == ""
    assert listed_by_cuobjdump(project, "libk.so") == expected.split()


def test_an_amd_gpu_keeps_the_code_for_each_of_its_modes(project):
    compiled = hip_object(project, "a", source_of("a"), OLD, arch="gfx90a:xnack+,gfx90a:xnack-,gfx1030", rdc=False)
    link_hip(project, "-shared", compiled, "--offload-arch=gfx90a")
    assert images_in(project, "app") == ["gfx90a:xnack+ elf", "gfx90a:xnack- elf"]
    link_hip(project, "-shared", compiled, "--offload-arch=gfx90a:xnack-")
    assert images_in(project, "app") == ["gfx90a:xnack- elf"]


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_a_tuned_library_has_files_for_other_gpus(project, emulator, nvidia, toolkit, vendor):
    main = project.compile("main", 'int printf(const char *, ...), a(void); int main() { printf("%d", a()); }')
    if vendor == "amd":
        own, other, absent = "gfx90a", "gfx1030", "gfx942"
        gpu = emulator
        objects = [
            hip_object(project, name, source_of(name), OLD, arch=own if name == "a" else other, rdc=False)
            for name in "bac"
        ]
        command = "pylinkwrap", main, *objects, *HIP_RUNTIME
    else:
        own, other, absent = nvidia.arch, "sm_75", "sm_121"
        gpu = nvidia
        objects = [
            toolkit.compile(project, name, source_of(name), *gencode(own if name == "a" else other), mode="-c")
            for name in "bac"
        ]
        command = toolkit.our_link(project, main, *objects, f"-L{toolkit.libraries}", "-lcudart")

    (warning,) = project.run(*command, f"-Wl,--offload-arch={own}", "-o", "app").err.splitlines()
    assert f"2 fat binaries in b.o, c.o never had code for {own}" in warning
    assert images_in(project, "app") == [f"{own} elf"] and gpu.output(project) == "1"
    assert f"has no code for {absent}" in project.fails(*command, f"-Wl,--offload-arch={absent}", "-o", "app")


def test_only_extracted_members_are_rewritten_and_then_cached(project, emulator):
    unused = hip_object(project, "unused", "__global__ void unused() {}", OLD, rdc=False)
    inputs = project.compile("main", MAIN), project.archive("libk.a", unused, *hip_objects(project))
    link_hip(project, *inputs, output="plain")

    for cached in (0, 3):
        explanation = project.run("pylinkwrap", *inputs, *HIP_RUNTIME, "--compress", "--explain", "-o", "app").err
        assert "3 linked fat binaries pruned or compressed" in explanation
        assert f"{cached} from the cache" in explanation
        assert size_of(project, "app") < 0.25 * size_of(project, "plain") and emulator.output(project) == "321"


@pytest.mark.parametrize("option", ["--compress", "--compress=lz4"])
@pytest.mark.parametrize("objects", ["linked", "relocatable", "with a device link"])
def test_nvccs_objects_are_compressed(project, nvidia, toolkit, option, objects):
    flags = *gencode(nvidia.arch), "-Xfatbin=-compress=false"
    inputs = nvcc_objects(project, toolkit, *flags, mode="-c" if objects == "linked" else "-dc")
    if objects == "with a device link":
        project.run(toolkit.nvcc, *flags, "-Xcompiler=-fPIC", "-dlink", *inputs, "-o", "linked.o")
        inputs.append("linked.o")
    command = toolkit.our_link(project, project.compile("main", MAIN), *inputs, f"-L{toolkit.libraries}", "-lcudart")

    project.run(*command, "-o", "plain")
    assert project.run(*command, f"-Wl,{option}", "-o", "app").err == ""
    assert size_of(project, "app") < 0.6 * size_of(project, "plain")
    assert listed_by_cuobjdump(project, "app") == listed_by_cuobjdump(project, "plain")
    assert nvidia.output(project) == "321"


def test_hip_cannot_have_lz4(project, emulator):
    command = "pylinkwrap", project.compile("main", MAIN), *hip_objects(project), *HIP_RUNTIME, "-o", "app"
    assert "HIP's runtime cannot read LZ4" in project.run(*command, "--compress=lz4").err
    assert emulator.output(project) == "321"


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_no_more_code_stays_than_after_nvprune(project, toolkit, arch):
    need(nvprune := UNPACKED / "nvprune/bin/nvprune")
    compiled = toolkit.compile(project, "a", source_of("a"), *MANY_GPUS, mode="-c")
    project.run(nvprune, f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}", compiled, "-o", "theirs.o")
    pylinkwrap.shrink(project / compiled, project / "ours.o", archs=[arch], ptx=False)
    assert listed_by_cuobjdump(project, "ours.o") == [f"{arch}.cubin"]
    assert pylinkwrap.size(project / "ours.o").device_bytes <= pylinkwrap.size(project / "theirs.o").device_bytes
