"""Device code is linked for exactly the members that the host link takes."""

import os
import random
import re

import pytest
from harness import LINKERS, OFFLOAD, kernel_source

pytestmark = pytest.mark.any_llvm


def kernels_of(project):
    return {
        kernel["demangled"].partition(",")[0] for image in project.inspect()["images"] for kernel in image["kernels"]
    }


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("mode", ["rcs", "rcsT"])
def test_only_taken_members_are_linked(project, linker, mode):
    main, a, b = project.two_kernels()
    broken, forced = project.kernel("broken", "nowhere()", "int nowhere(void);"), project.kernel("forced", 0)
    project.link(
        f"-fuse-ld={linker}", main, project.archive("l (1)/libk.a", broken, a, forced, b, mode=mode), "-u", "forced"
    )
    assert project.output() == "21"
    assert kernels_of(project) == {"a", "b", "forced"}


@pytest.mark.parametrize("linker", LINKERS)
def test_members_that_share_a_name(project, linker):
    members = []
    for name, expression in (("first", "nowhere()"), ("used", 21), ("last", "nowhere()")):
        (project / name).mkdir()
        shared = "int nowhere(void); __attribute__((weak)) int in_all(void) { return 0; }"
        os.rename(project / project.kernel(name, expression, shared), project / name / "k.o")
        members.append(f"{name}/k.o")
    project.link(f"-fuse-ld={linker}", project.main("used"), project.archive("libk.a", *members, mode="qcs"))
    assert project.output() == "21"


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_objects_between_start_lib_and_end_lib(project, linker):
    main, a, b = project.two_kernels()
    broken = project.kernel("broken", "nowhere()", "int nowhere(void);")
    project.link(f"-fuse-ld={linker}", main, a, "-Wl,--start-lib", broken, b, "-Wl,--end-lib")
    assert project.output() == "21"


def test_a_device_only_reference_pulls_a_member_that_the_host_leaves(project):
    only_on_device = (
        "\n#pragma omp begin declare variant match(device={kind(nohost)})\n{}\n#pragma omp end declare variant"
    )
    declarations = "int f(void); static int g(void) { return 0; }" + only_on_device.replace(
        "{}", "static int g(void) { return f(); }"
    )
    members = project.device_function("f", "int f(void) { return on_device(7); }"), project.kernel("unused", 0)
    project.link(project.main("a"), project.kernel("a", "g()", declarations), project.archive("libf.a", *members))
    assert project.output() == "7"
    assert kernels_of(project) == {"a"}


def test_the_first_definition_wins_on_both_sides(project):
    first, second = (project.device_function(f"f{n}", f"int f(void) {{ return on_device({n}); }}") for n in (7, 8))
    inputs = project.main("a"), project.kernel("a", "f()", "int f(void);")
    for rest in ([project.archive("libf.a", first, second)] * 2, [first, second, "-Wl,-z,muldefs"]):
        project.link(*inputs, *rest)
        assert project.output() == "7"


@pytest.mark.parametrize("linker", LINKERS)
def test_an_object_that_thin_archives_name_too(project, linker):
    main, a, f = (
        project.main("a"),
        project.kernel("a", "f()", "int f(void);"),
        project.device_function("f", "int f(void) { return 7; }"),
    )
    thin = [project.archive(name, a, f, mode="rcsT") for name in ("one.a", "two.a")]
    project.link(f"-fuse-ld={linker}", main, f, *thin)
    assert project.output() == "7"


def test_the_linker_is_not_asked_when_no_archive_has_device_code(project):
    project.write("counting-ld", '#!/bin/sh\n[ "$1" = --version ] || echo >>calls\nexec ld "$@"\n', executable=True)
    plain = project.archive("libplain.a", project.compile("plain", "int plain;"))
    project.link(f"--ld-path={project / 'counting-ld'}", *project.two_kernels(), plain)
    assert (project / "calls").read_text() == "\n"


def test_a_linker_that_rejects_the_line_is_heard(project):
    main, a, b = project.two_kernels()
    for linker in LINKERS:
        message = project.link_error(f"-fuse-ld={linker}", main, project.archive("libk.a", a, b), "-Wl,--no-such-thing")
        assert "--no-such-thing" in message


@pytest.mark.parametrize("seed", range(3))
def test_generated_archives_against_what_each_linker_took(project, seed):
    """Members call each other, some weakly, across archives in any order. The program's symbols tell the truth."""
    rng = random.Random(seed)
    names = [f"m{number}" for number in range(8)]
    for name in names:
        uses = [f"{rng.choice(['', '', '__attribute__((weak))'])} int {other}(void); void *{name}_{other} = {other};"
                for other in rng.sample(names, rng.randint(0, 2)) if other != name]  # fmt: skip
        project.compile(name, kernel_source(name, 1) + "\n".join(uses), *OFFLOAD)
    rng.shuffle(names)
    archives = [project.archive(f"lib{at}.a", *(f"{name}.o" for name in names[at::3])) for at in range(3)]
    main = project.main(*names[:2])
    for linker in LINKERS:
        for group in (archives, ["-Wl,--start-group", *archives, "-Wl,--end-group"]):
            project.link(f"-fuse-ld={linker}", main, *group, "-shared")
            assert kernels_of(project) == set(re.findall(r" T (m\d)$", project.run("nm", "app").out, re.MULTILINE))


def test_members_with_one_name_for_different_processors_keep_their_code(project):
    for folder, name, value, processor in (("old", "a", 1, "x86-64"), ("new", "b", 20, "x86-64-v2")):
        project.write(
            f"{folder}/k.o",
            (project / project.kernel(name, value, "", "-Xopenmp-target", f"-march={processor}")).read_bytes(),
        )
    project.link(project.main("a", "b"), project.archive("libk.a", "old/k.o", "new/k.o", mode="qcs"))
    assert project.output() == "21"
