"""The link's own output is an AMDGPU code object, as when rustc links for that target."""

import pytest
from gpu_harness import AMDGPU
from harness import CLANG, LLVM

pytestmark = pytest.mark.any_llvm


KERNELS = """
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
extern "C" KERNEL fill(int *out) { *out = 1; }
KERNEL scale(int *out) { *out *= 2; }
extern "C" KERNEL unlisted(int *out) { *out = 3; }
"""
LISTED = 'global: fill; extern "C++" { "scale(int*)"; };'


def compile_kernels(project, *flags):
    return project.compile(
        "k", KERNELS, f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-O1", *flags, suffix=".cpp"
    )


def exported(project):
    listing = project.run(LLVM / "llvm-nm", "-D", "--defined-only", "-j", "k.elf").out
    return {name.partition("@")[0] for name in listing.split()}


@pytest.mark.parametrize("flags", [(), ("-flto",)])
@pytest.mark.parametrize(
    ("option", "script"),
    [
        ("--version-script=list", f"{{ {LISTED} local: *; }};"),
        ("--version-script=list", f"KERNELS_1 {{ {LISTED} local: *; }};"),
        ("list", f"VERSION {{ {{ {LISTED} local: *; }}; }}"),
    ],
)
def test_each_exported_kernel_keeps_its_descriptor(project, option, script, flags):
    project.write("list", script)
    options = "-shared", "--gc-sections", "--no-undefined-version", "-plugin-opt=mcpu=gfx90a", option
    line = f"--linker-path={LLVM}/ld.lld", compile_kernels(project, *flags), *options, "-o", "k.elf"
    assert project.run("pylinkwrap", *line).err == ""
    assert exported(project) >= {"fill", "fill.kd", "_Z5scalePi", "_Z5scalePi.kd"}
    assert "unlisted" not in exported(project)


def test_behind_clang_and_in_a_dry_run(project):
    project.write("list", "{ global: fill; _Z5scalePi; unlisted; local: *; };")
    line = f"--target={AMDGPU}", "-mcpu=gfx90a", compile_kernels(project), "-Wl,--version-script=list"
    script = project.run(CLANG, f"-B{project.shims}", *line, "-Wl,--dry-run", "-o", "k.elf").err
    project.run("sh", "-ec", script)
    project.run("pylinkwrap", "verify", "k.elf")


def test_a_script_that_hides_the_descriptor_by_name_is_an_error(project):
    project.write("list", "{ global: fill; local: fill.kd; };")
    line = f"--linker-path={LLVM}/ld.lld", "-shared", compile_kernels(project), "--version-script=list", "-o", "k.elf"
    assert "Remove fill.kd from the local symbols" in project.fails("pylinkwrap", *line)
    assert not (project / "k.elf").exists()
