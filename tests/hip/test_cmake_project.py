"""A CMake project with AMD's headers and rocThrust, on its own link lines. It is compiled once."""

import shlex

import pytest
from emulator_harness import HEADERS, particles_settings
from gpu_harness import images
from harness import ROCM, need

RIGHT = "moved 1, sorted 1, energy 1"


@pytest.fixture(scope="module")
def built(shared_project):
    need(HEADERS, ROCM)
    exporting = "-DCMAKE_SHARED_LINKER_FLAGS=-Wl,--export-device-code"
    shared_project.run("cmake", *particles_settings(), exporting, "-B.")
    shared_project.run("pylinkwrap", "run", "ninja")
    return shared_project


def link_line(built, output):
    """CMake's own, less the shell's no-ops around it."""
    words = shlex.split(built.run("ninja", "-t", "commands", "particles_static").out.splitlines()[-1])
    words = [word for word in words if word not in (":", "&&")]
    return [*words, "-o", output]


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_it_runs(built, emulator, kind):
    assert emulator.output(built, f"./particles_{kind}") == RIGHT
    holder = "particles_static" if kind == "static" else "libsolver_shared.so"
    assert built.verdict("--arch=gfx90a", holder) == "ok"


def test_an_assertion_fails_with_its_message(built, emulator):
    assert "assertion `stiffness > 0' failed" in emulator.attempt(built, "./particles_shared", "0").err


def test_the_image_is_clangs_own_and_a_relink_has_it_cached(built):
    driver, *line = link_line(built, "ours")
    built.run(*link_line(built, "theirs"))
    assert "cache hit" in built.run(driver, f"-B{built.shims}", *line, "-Wl,--explain").err
    assert images(built, "ours") == images(built, "theirs")
    for program in ("ours", "theirs"):
        named = [
            kernel["demangled"] for kernel in built.inspect(program)["images"][0]["kernels"] if kernel["host_name"]
        ]
        assert len(named) > 20 and any("for_each_index" in name for name in named)


def test_an_incremental_link(built, emulator):
    said = built.run("pylinkwrap", "run", *link_line(built, "parts"), "-Wl,--device-lto=incremental,--explain").err
    assert " partitions for amdgcn" in said and emulator.output(built, "./parts") == RIGHT
