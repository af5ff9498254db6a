"""The README's lines work as they are printed, and all links in the manual lead somewhere."""

import re

import pytest
from emulator_harness import HEADERS, WITH_HEADERS
from harness import CLANGXX, EXAMPLES, ROCM, ROOT, need

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CUDA_MAIN = """__device__ int twice(int);
__global__ void fill(int *out) { *out = twice(21); }
int main() {
  int *out, value = 0;
  cudaMalloc(&out, sizeof value);
  fill<<<1, 1>>>(out);
  cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  return value != 42;
}"""


def line_under(comment):
    return re.search(rf"(?m)^# {comment}.*\n(.+)", README)[1]


def test_the_line_for_hip(project, emulator):
    need(HEADERS, ROCM)
    for name, source in ("main", "main.hip"), ("kernels", "scale.hip"):
        flags = *WITH_HEADERS, "-fgpu-rdc", "--offload-arch=gfx90a", "-O2"
        project.run(CLANGXX, *flags, "-c", EXAMPLES / "hip" / source, "-o", f"{name}.o")
    # conda's runtime needs a newer libstdc++ than the linker sees.
    project.run("sh", "-c", line_under("HIP") + " -Wl,--allow-shlib-undefined", env={"ROCM_PATH": str(HEADERS)})
    assert emulator.output(project) == "all 32 results are right"


def test_the_line_for_cuda(project, toolkit, nvidia):
    sources = {"main": CUDA_MAIN, "kernels": "__device__ int twice(int value) { return 2 * value; }"}
    for name, source in sources.items():
        project.run(toolkit.nvcc, f"-arch={nvidia.arch}", "-rdc=true", "-c", project.write(f"{name}.cu", source))
    project.run("sh", "-c", line_under("CUDA"))
    assert nvidia.attempt(project) == (0, "", "")


def test_the_line_for_openmp(project):
    project.main("kernels"), project.kernel("kernels", 42)
    project.run("sh", "-c", line_under("OpenMP"))
    assert project.output() == "42"


def test_the_line_for_a_whole_build(project):
    objects = " ".join((project.main("kernels"), project.kernel("kernels", 42)))
    project.write("Makefile", f"app:\n\tgcc {objects} -o app\n")
    project.run("sh", "-c", line_under("Or change no flags"))
    assert project.output() == "42"


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", re.sub(r"(?s)```.*?```", "", path.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text())
    for file, anchor in links:
        target = path.parent / file if file else path
        assert target.exists()
        assert not anchor or anchor in anchors(target)
