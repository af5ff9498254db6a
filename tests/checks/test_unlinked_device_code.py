"""Device code that reaches a link is linked by us, linked by someone else, or named in an error."""

import pytest
from gpu_harness import AMDGPU
from harness import CLANG, LINKERS, LLVM, need

pytestmark = pytest.mark.any_llvm


FOR_GCC = ("-fopenmp", "-foffload=nvptx-none", "-foffload-options=-misa=sm_80", "-fno-stack-protector")
REGION = "int main(void) { int left = 1;\n#pragma omp target map(left)\nleft = 0;\nreturn left; }"
BUNDLE = "__CLANG_OFFLOAD_BUNDLE__"


@pytest.fixture
def region(project):
    need("x86_64-linux-gnu-accel-nvptx-none-gcc-" + project.run("gcc", "-dumpversion").out.strip())
    return project.compile("region", REGION, *FOR_GCC, clang="gcc")


@pytest.mark.parametrize("linker", LINKERS)
def test_gccs_code_is_linked_by_its_plugin_or_refused(project, region, linker):
    line = "gcc", f"-B{LLVM}", f"-fuse-ld={linker}", *FOR_GCC, region, "-o", "app"
    project.run(*line)
    has_an_image = b"GOMP_offload_register" in (project / "app").read_bytes()
    assert has_an_image == (linker in ("bfd", "gold")) == (project.attempt("pylinkwrap", "verify", "app").status == 0)
    result = project.attempt("gcc", f"-B{project.shims}", *line[1:])
    assert (result.status == 0, "region.o has GCC's offload code" in result.err) == (has_an_image, not has_an_image)


def test_gccs_code_may_be_disabled_and_an_unused_member_is_no_reason(project, region):
    lld = "gcc", f"-B{project.shims}", f"-B{LLVM}", "-fuse-ld=lld", "-fopenmp", "-o", "app"
    for inputs in (
        (region, "-foffload=disable"),
        (project.compile("plain", "int main(void) {}"), project.archive("libregion.a", region)),
    ):
        project.run(*lld, *inputs)
        project.run("./app")
    by_hand = "pylinkwrap", "--linker-path=gcc", *lld[2:], region
    assert "-foffload=disable" in project.fails(*by_hand)
    project.run(*by_hand, "-foffload=disable")


def with_section(project, name, content):
    main = project.compile("main", "int main(void) {}")
    added = f"--add-section={name}={project.write('content', content)}"
    project.run(LLVM / "llvm-objcopy", added, f"--set-section-flags={name}=exclude,readonly", main)
    return main


def test_a_bundle_of_an_unknown_kind_is_refused(project):
    main = with_section(project, f"{BUNDLE}novel-gpu64-acme-none", b"code")
    said = project.link_error(main)
    assert "main.o" in said and "novel-gpu64-acme-none" in said and "compiler that made it" in said
    assert "novel-gpu64" in project.run(*project.clang(main, "-Wl,--missing-kernels=warn", "-o", "app")).err
    project.link(project.compile("other", "int main(void) {}"), project.archive("libunused.a", main))


def test_an_offload_binary_of_an_unknown_version_is_refused(project):
    fat = project.kernel("a", 1)
    content = (project / fat).read_bytes()
    at = content.index(b"\x10\xff\x10\xad") + 4
    project.write(fat, content[:at] + b"\x09" + content[at + 1 :])
    said = project.link_error(project.main("a"), fat)
    assert "a.o" in said and "version 9 is too new" in said


def test_code_for_a_family_goes_into_no_other_familys_image(project):
    for name, processor in ("member", "gfx1030"), ("family", "gfx9-generic"):
        source = project.write(f"{name}.c", f'__attribute__((visibility("protected"))) int {name};')
        project.run(CLANG, source, f"--target={AMDGPU}", f"-mcpu={processor}", "-nogpulib", "-emit-llvm", "-c")
    member = "--image=file=member.bc,kind=hip,triple=amdgpu10.30-amd-amdhsa,arch=gfx1030"
    family = "--image=file=family.bc,kind=hip,triple=amdgpu9-amd-amdhsa"
    project.run(LLVM / "llvm-offload-binary", "-o", "both.pack", member, family)
    host = "--host-triple=x86_64-unknown-linux-gnu", "--linker-path=/usr/bin/ld"
    project.run("pylinkwrap", *host, "--emit-fatbin-only", "both.pack", "-o", "out.hipfb")
    found = {
        path.split(".")[-2].rpartition("amdhsa")[2].strip("-_."): project.run(
            LLVM / "llvm-nm", "-j", "-g", path
        ).out.split()
        for path in project.run("pylinkwrap", "extract", "out.hipfb", "-o", "out").out.split()
    }
    assert found == {"gfx1030": ["member"], "gfx9-generic": ["family"]}


@pytest.mark.parametrize("flags", [("-Wl,--gc-sections",), ("-flto", "-fuse-ld=mold")])
def test_an_empty_table_of_gccs_regions_is_refused(project, region, flags):
    line = *FOR_GCC, *flags, project.compile("region", REGION, *FOR_GCC, *flags, clang="gcc"), "-o", "app"
    assert "an empty table of them" in project.fails("gcc", f"-B{project.shims}", *line)
    project.run("gcc", *line)
    assert "an empty table of them" in project.attempt("pylinkwrap", "verify", "app").out
