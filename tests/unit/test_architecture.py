"""What docs/architecture.md says of the source is true."""

import re

from harness import ROOT

SOURCE = ROOT / "src/pylinkwrap"
PAGE = (ROOT / "docs/architecture.md").read_text()
AXES = ("producers", "runtimes", "devices", "host/linkers")


def section(heading):
    return PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]


def first_column(text):
    return {name for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


def contents_of(folder):
    folders = {f"{path.parent.name}/" for path in folder.glob("*/__init__.py")}
    return folders | {path.name for path in folder.glob("*.py")}


def test_every_folder_and_top_module_is_described():
    assert contents_of(SOURCE) - {"__main__.py"} == first_column(section("The folders"))


def test_every_phase_is_described():
    called = re.findall(r"\b([a-z]+_[a-z_]+)\(link\b(?!:)", (SOURCE / "linking/pipeline.py").read_text())
    assert set(called) == first_column(section("The phases"))


def test_an_axis_has_only_its_members():
    for axis in AXES:
        named = set(
            re.findall(rf'"pylinkwrap\.{axis.replace("/", ".")}\.(\w+)', (SOURCE / axis / "table.py").read_text())
        )
        present = {name.removesuffix(".py").removesuffix("/") for name in contents_of(SOURCE / axis)}
        assert present - {"__init__", "base", "table", "stored_images"} == named


def test_only_the_choice_of_a_runner_asks_for_a_dry_run():
    asking = {str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py") if ".dry_run" in path.read_text()}
    assert asking == {"commands/linker.py"}
