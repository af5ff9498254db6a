"""The README's lines work as they are printed, its figures are the measured ones, and all links lead somewhere."""

import re
import tomllib

import pytest
from emulator_harness import HEADERS, ROCM, WITH_HEADERS
from harness import CLANGXX, EXAMPLES, ROOT, need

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
    project.run("sh", "-c", line_under("Or change nothing"))
    assert project.output() == "42"


def test_the_line_for_rust_is_the_setting_that_the_manual_builds_with():
    """test_rust_crates.py builds the files of cargo.md."""
    ours, manuals = (re.search(r"(?s)```toml\n(.*?)```", text)[1] for text in (README, page("cargo")))
    assert tomllib.loads(ours) == tomllib.loads(manuals)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def rows(text):
    return [
        [cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines() if line.startswith("| ")
    ]


def test_the_figures_are_those_of_the_performance_page():
    measured = {name: figures for name, *figures in rows(page("performance"))}
    _heading, *quoted = rows(README.partition("## Speed")[2].partition("\n## ")[0])
    assert len(quoted) > 3
    for name, *_, ratio in quoted:
        assert measured[name][-1] == ratio


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", re.sub(r"(?s)```.*?```", "", path.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text())
    targets = [(path.parent / file if file else path, anchor) for file, anchor in links]
    assert not [each for each in targets if not each[0].exists() or (each[1] and each[1] not in anchors(each[0]))]


def test_the_readme_lists_every_page_and_each_claim_has_its_tests():
    assert all(f"](docs/{path.name})" in README for path in PAGES[1:])
    claims = page("testing").partition("## The README's claims")[2].partition("\n## ")[0]
    files = re.findall(r"`(\S+\.py)`", claims)
    assert len(files) > 10 and all((ROOT / "tests" / file).exists() for file in files)
