"""Everything in docs/examples runs as its run.sh says."""

import shutil

import pytest
from gpu_harness import AMDGPU, CUDA, comgr
from harness import EXAMPLES, need

EXPECTED = {
    "openmp": "sum = 1000000, computed on the device",
    "manual-link": "42",
    "hip": "libscale.so: ok",
    "cuda": ("no GPU: the kernel was registered, but not run", "all 32 results are right"),
    "cargo-stable": "[1, 2] [7.0, 7.0] [7, 7]",
    "std-offload": "42",
    "gpu-kernel": "0",
}


def run_example(project, name):
    if not (project / "examples").exists():
        shutil.copytree(EXAMPLES, project / "examples", ignore=shutil.ignore_patterns("target"))
    result = project.run("sh", "-c", f"cd examples/{name} && ./run.sh", env={"CUDA_PATH": str(CUDA)})
    assert result.err == ""
    return result.out


@pytest.mark.parametrize("name", sorted(path.parent.name for path in EXAMPLES.glob("*/run.sh")))
def test_example(project, name):
    need(CUDA, "cargo")
    assert run_example(project, name).rstrip().endswith(EXPECTED[name])


def test_editing_a_rust_kernel_relinks(project):
    run_example(project, "cargo-stable")
    kernels = project / "examples/cargo-stable/src/lib.rs"
    kernels.write_text(kernels.read_text().replace("T::from(7)", "T::from(9)"))
    assert run_example(project, "cargo-stable") == "[1, 2] [9.0, 9.0] [9, 9]\n"


def test_comgr_finds_the_rust_kernels_that_entries_were_bound_to(project):
    run_example(project, "gpu-kernel")
    (image,) = project.inspect("examples/gpu-kernel/libgpu.so")["images"]
    bound = {kernel["host_name"]: kernel["demangled"] for kernel in image["kernels"]}
    assert bound == {
        "answer": "kernels::answer",
        "store_f32": "kernels::store::<f32>",
        "store_i64": "kernels::store::<i64>",
    }
    symbols = [kernel[field] for kernel in image["kernels"] for field in ("device_name", "descriptor")]
    assert all(symbol.startswith("_R") for symbol in symbols)
    path = project.run("pylinkwrap", "extract", "examples/gpu-kernel/libgpu.so").out.strip()
    assert comgr(project, path, *symbols) == f"{AMDGPU}--gfx90a"
