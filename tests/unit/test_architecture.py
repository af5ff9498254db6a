"""What docs/architecture.md says of the source is true."""

import ast
import re

from harness import ROOT

SOURCE = ROOT / "src/pylinkwrap"
PAGE = (ROOT / "docs/architecture.md").read_text()


def section(heading):
    return PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]


def first_column(text):
    return {name for cell in re.findall(r"^\| (`.*?) \|", text, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


def has_late_import(path):
    functions = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef))
    return any(isinstance(node, ast.Import | ast.ImportFrom) for function in functions for node in ast.walk(function))


def test_the_seams_are_all_the_late_imports():
    late = {str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py") if has_late_import(path)}
    assert late == first_column(section("Start-up time"))


def test_every_folder_and_top_module_is_described():
    folders = {f"{path.parent.name}/" for path in SOURCE.glob("*/__init__.py")}
    modules = {path.name for path in SOURCE.glob("*.py")} - {"__main__.py"}
    assert folders | modules == first_column(section("The four axes") + section("Around them"))
