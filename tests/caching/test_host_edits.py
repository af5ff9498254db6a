"""An edit of host code links no device code, and gives the image that a new link would give."""

import hashlib
import os
import shutil

import pytest
from emulator_harness import HIP_FLAGS, HIP_RUNTIME
from gpu_harness import NEW_DRIVER, images
from harness import CLANGXX, CUDA, LLVM

MAIN = """#include "shared.h"
__global__ void kernel(int *out) {{ *out = triple({argument}); {assembly} }}
int main() {{ int *out = mapped<int>(1); kernel<<<1, 1>>>(out); finish(); printf("{label}%d", *out); }}
"""
TRIPLE = '#include "shared.h"\n__device__ int triple(int value) { return three() * value; }'
HEADER = "__device__ int triple(int); static __device__ int three() { return 3; }\n"
ASSEMBLY = 'asm volatile("s_nop 0");'


class Build:
    """A HIP program of two files, which clang compiles and links with the same flags."""

    def __init__(self, project, *flags):
        self.project = project
        self.flags = *HIP_FLAGS, "-fgpu-rdc", "--offload-arch=gfx90a", "-O2", "-fPIC", *flags
        project.write("shared.h", HEADER)
        project.write("triple.hip", TRIPLE)
        self.compile("triple.hip")

    def compile(self, name):
        self.project.run(CLANGXX, *self.flags, "-c", name)

    def edit_main(self, label="", argument=2, assembly="", above=""):
        self.project.write("main.hip", above + MAIN.format(label=label, argument=argument, assembly=assembly))
        self.compile("main.hip")

    def link(self, **variables):
        """Link the program, and tell whether the image came from the cache."""
        line = f"-B{self.project.shims}", "--hip-link", "-no-hip-rt", "-w", "main.o", "triple.o", *HIP_RUNTIME
        said = self.project.run(CLANGXX, *self.flags, *line, "-Wl,--explain", "-o", "app", env=variables).err
        return "cache hit" in said

    def line_tables(self):
        (self.project / "image").write_bytes(*images(self.project))
        return self.project.run(LLVM / "llvm-dwarfdump", "--debug-line", "image").out

    def is_like_a_new_link(self):
        image = images(self.project)
        self.link(PYLINKWRAP_CACHE="0")
        return images(self.project) == image


@pytest.mark.parametrize("driver", ["--offload-new-driver", "--no-offload-new-driver"])
@pytest.mark.parametrize("debug", ["-g", "-gline-tables-only", "-g0"])
def test_host_code_is_edited_twice(project, emulator, driver, debug):
    build = Build(project, driver, debug)
    build.edit_main(assembly=ASSEMBLY)
    assert not build.link()

    for label in "result:", "the result is:":
        build.edit_main(label, assembly=ASSEMBLY)
        assert build.link() and build.is_like_a_new_link()
        assert emulator.output(project) == f"{label}6"


@pytest.mark.parametrize("edit", [{"argument": 4}, {"above": "\n"}], ids=["a constant", "the lines"])
def test_device_code_that_changes_or_moves_is_linked_again(project, edit):
    build = Build(project, "-g")
    build.edit_main()
    build.link()
    build.edit_main(**edit)
    assert not build.link()


def test_a_header_keeps_its_old_checksum_in_a_file_that_was_not_compiled_again(project):
    build = Build(project, "-g")
    build.edit_main()
    build.link()
    project.write("shared.h", HEADER + "// a remark")
    build.edit_main()
    build.link()
    assert build.is_like_a_new_link()

    project.write("shared.h", HEADER + "// another remark")
    build.compile("triple.hip")
    build.edit_main()
    build.link()
    assert build.is_like_a_new_link()


@pytest.mark.parametrize("driver", ["--offload-new-driver", "--no-offload-new-driver"])
@pytest.mark.parametrize("flag", ["-gz", "-gsplit-dwarf", "-gdwarf-aranges", "-gno-column-info"])
def test_other_debug_options_leave_the_cache_on(project, emulator, driver, flag):
    build = Build(project, driver, "-g", flag)
    build.edit_main()
    build.link()
    split_files = {path: path.read_bytes() for path in project.folder.glob("*dwo/*.dwo")}
    assert bool(split_files) == (flag == "-gsplit-dwarf")

    for label in "", "edited:":
        for folder in {path.parent for path in split_files}:
            shutil.rmtree(folder)
        build.edit_main(label)
        assert build.link() and emulator.output(project) == f"{label}6"
        assert {path: path.read_bytes() for path in split_files} == split_files

    checksum = hashlib.md5((project / "main.hip").read_bytes()).hexdigest()
    tables = build.line_tables()
    build.link(PYLINKWRAP_CACHE="0")
    assert checksum in tables and build.line_tables() == tables


def test_a_relink_leaves_no_other_files_and_follows_a_reverted_edit(project):
    build = Build(project, "-g")
    for argument in 2, 4, 2:
        build.edit_main(argument=argument)
        build.link()
    build.edit_main("edited:")
    assert build.link() and [path.name for path in project.folder.glob("app*")] == ["app"]


@pytest.mark.parametrize("compiler", ["clang", "nvcc"])
def test_a_cubins_line_tables_get_the_time_and_size_of_the_edited_source(project, toolkit, compiler):
    def link(**variables):
        said = project.run(*toolkit.our_link(project, "a.o", "-Wl,--wrapper-verbose", "-o", "app"), env=variables).err
        return said.count("came from the cache"), images(project)

    options = {"PYLINKWRAP_OPTIONS": "--device-linker=-ignore-host-info"}

    project.object_cache = None
    for seconds, value in (1_700_000_000, "0"), (1_800_000_000, "0 + 0"):
        source = project.write("a.cu", f"__global__ void k(int *p) {{ *p = 1; }}\nint main() {{ return {value}; }}")
        os.utime(project / source, (seconds, seconds))
        if compiler == "clang":
            flags = *NEW_DRIVER, "--offload-arch=sm_80", f"--cuda-path={CUDA}", "-foffload-lto", "-g", "-w"
            project.run(CLANGXX, *flags, "-c", source)
        else:
            project.run(
                toolkit.nvcc, *toolkit.flags, "-dc", "-gencode=arch=compute_80,code=lto_80", "-lineinfo", source
            )
        hits, cached = link(**options)
    assert hits == (2 if compiler == "clang" else 1)  # LTO and ptxas, or nvlink with both inside
    assert link(PYLINKWRAP_CACHE="0", **options) == (0, cached)
