"""Everything in docs/examples runs as its run.sh says."""

import pytest
from gpu_harness import AMDGPU, comgr
from harness import CUDA, EXAMPLES, ROCM, SUPPORT, need

pytestmark = pytest.mark.llvm_22
EXPECTED = {
    "openmp": "sum = 1000000, computed on the device",
    "manual-link": "42",
    "hip": ("no GPU: the kernel was registered, but not run", "all 32 results are right"),
    "cuda": ("no GPU: the kernel was registered, but not run", "all 32 results are right"),
    "cargo-stable": "[1, 2] [7.0, 7.0] [7, 7]",
    "cargo-gpu": "200 sums and 128 sines are right",
    "cargo-workspace": "are right",
    "shared-libraries": "BUILD_SHARED_LIBS=ON: area 49, 3 visits\nBUILD_SHARED_LIBS=OFF: area 49, 3 visits",
    "python-wheel": "1 11 12",
    "std-offload": "42",
    "gpu-kernel": ("no GPU: the kernels were registered, but not run", "are right"),
}


def run_example(project, name, *runner):
    if not (project / "docs").exists():
        project.copy("docs/examples", "toolchains/cargo")
    # An empty LD_LIBRARY_PATH shows GNU ld the real libLLVM, as on a user's machine.
    places = {"CUDA_PATH": str(CUDA), "ROCM_PATH": str(ROCM), "LD_LIBRARY_PATH": ""}
    result = project.run(*runner, "sh", "-c", f"cd docs/examples/{name} && ./run.sh", env=places)
    assert result.err == ""
    return result.out


NEEDS_NVCC = "cuda-libraries"


@pytest.mark.parametrize("name", sorted({path.parent.name for path in EXAMPLES.glob("*/run.sh")} - {NEEDS_NVCC}))
def test_example(project, name):
    need(CUDA, "cargo", ROCM if name == "hip" else ".")
    assert run_example(project, name).rstrip().endswith(EXPECTED[name])


def test_the_example_of_cuda_libraries(project, toolkit):
    project.env["CUDACXX"] = str(toolkit.nvcc)
    lines = run_example(project, NEEDS_NVCC, SUPPORT / "on-emulator", "sm_80").splitlines()
    assert lines == [f"BUILD_SHARED_LIBS={shared}: areas 49 and 12, 3 visits" for shared in ("ON", "OFF")]


@pytest.mark.parametrize(
    ("name", "arch", "ending"),
    [("hip", "gfx90a", "all 32 results are right\n"), ("cuda", "sm_80", "all 32 results are right\n"),
     ("gpu-kernel", "gfx90a", "42, 2.5 and -5000000000 are right\n")],
)  # fmt: skip
def test_example_on_the_emulator(project, name, arch, ending):
    need(ROCM, "rustc")
    assert run_example(project, name, SUPPORT / "on-emulator", arch).endswith(ending)


def test_editing_a_rust_kernel_relinks(project):
    run_example(project, "cargo-stable")
    kernels = project / "docs/examples/cargo-stable/src/lib.rs"
    kernels.write_text(kernels.read_text().replace("T::from(7)", "T::from(9)"))
    assert run_example(project, "cargo-stable") == "[1, 2] [9.0, 9.0] [9, 9]\n"


def test_comgr_finds_the_rust_kernels_that_entries_were_bound_to(project):
    run_example(project, "gpu-kernel")
    (image,) = project.inspect("docs/examples/gpu-kernel/kernels")["images"]
    bound = {kernel["host_name"]: kernel["demangled"] for kernel in image["kernels"]}
    assert bound == {
        "answer": "kernels::answer",
        "store_f32": "kernels::store::<f32>",
        "store_i64": "kernels::store::<i64>",
    }
    symbols = [kernel[field] for kernel in image["kernels"] for field in ("device_name", "descriptor")]
    assert all(symbol.startswith("_R") for symbol in symbols)
    path = project.run("pylinkwrap", "extract", "docs/examples/gpu-kernel/kernels").out.strip()
    assert comgr(project, path, *symbols) == f"{AMDGPU}--gfx90a"
