"""--gc-kernels keeps the kernels that host code reaches in ways that a linker's garbage collection overlooks."""

import pytest
from harness import LINKERS, OFFLOAD, kernel_source

pytestmark = pytest.mark.any_llvm


SECTIONS = "-ffunction-sections", "-fdata-sections"
GC = "-Wl,--gc-kernels,--explain"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_function_that_has_only_an_alias_in_use(project, linker):
    objects = (
        project.main("alias"),
        project.kernel("real", 42, "", *SECTIONS),
        project.kernel("other", 1, "", *SECTIONS),
    )
    for way in ("-Wl,--defsym=alias=real", project.write("alias.ld", "alias = real;")):
        said = project.run(*project.clang(f"-fuse-ld={linker}", *objects, way, GC, "-o", "app")).err
        assert "drops 1 of 2 kernels" in said and project.output() == "42"


@pytest.mark.parametrize("section", [".data.plugins", ".data.rel.ro.plugins"])
def test_a_table_whose_section_is_named_like_a_compilers(project, section):
    objects = []
    for name, value in (("first", 1), ("second", 20)):
        row = f'__attribute__((section("{section}"))) int (*row_of_{name})(void) = {name};'
        objects.append(project.compile(name, kernel_source(name, value) + row, *OFFLOAD, *SECTIONS))
    unused = kernel_source("other", 300) + "int (*unused_pointer)(void) = other;"
    objects.append(project.compile("other", unused, *OFFLOAD, *SECTIONS))
    walk = "extern int (*row_of_first[])(void); int both(void) { return row_of_first[0]() + row_of_first[1](); }"
    line = project.main("both"), project.compile("both", walk), *objects, "-Wl,--sort-section=name"
    assert "drops 1 of 3 kernels" in project.run(*project.clang(*line, GC, "-o", "app")).err
    assert project.output() == "21"
