"""SymbolTable extracts the members and picks the definitions that ld.lld does."""

import random
import re

import pytest
from harness import LLVM

from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.symbols.table import SymbolTable

USES = {
    "weak definition": ".weak {0}\n{0}: .byte 0",
    "reference": ".quad {0}",
    "weak reference": ".weak {0}\n.quad {0}",
}


def strong(name):
    return Symbol(name, defined=True, weak=False, function=False)


def weak(name):
    return Symbol(name, defined=True, weak=True, function=False)


def reference(name, is_weak=False):
    return Symbol(name, defined=False, weak=is_weak, function=False)


def table_of(objects, **rules):
    return SymbolTable(list(objects), objects.get, is_lazy=lambda name: name.startswith("lazy"), **rules)


def test_only_a_strong_reference_extracts_and_only_the_first_definer():
    table = table_of(
        {
            "main": [reference("f"), reference("optional", is_weak=True), reference("missing")],
            "lazy unused": [strong("optional")],
            "lazy second level": [strong("g")],
            "lazy first": [weak("f"), reference("g")],
            "lazy later": [strong("f")],
        }
    )
    assert table.linked == ["main", "lazy second level", "lazy first"]
    assert table.undefined() == {"optional": True, "missing": False}
    assert table.first_definers()["optional"] == "lazy unused"


def test_strong_beats_common_beats_weak_and_the_first_beats_its_equals():
    common = strong("x")._replace(common=True)
    objects = {"a": [weak("x"), weak("y")], "b": [common, weak("y")], "c": [strong("x")]}
    assert [owner for owner, _ in table_of(objects).ranked("x")] == ["c", "b", "a"]
    assert table_of(objects).winner("y")[0] == "a"
    assert table_of(objects, precedence=lambda owner, _: (owner != "b",)).winner("x")[0] == "b"


def test_nothing_is_read_without_need_or_twice():
    read = []

    def read_symbols(name):
        read.append(name)
        return [strong(name)]

    table = SymbolTable(["a", "b"], read_symbols, is_lazy=lambda name: name == "lazy")
    assert table.linked == ["a", "b"] and read == []
    assert list(table.with_objects(["a", "b", "lazy"]).definitions) == list(table.definitions) == read


@pytest.mark.parametrize("seed", range(4))
def test_like_lld(project, seed):
    """Each name has at most one lazy definer here. With several, lld's choice depends on the order of its search."""
    chance = random.Random(seed)
    objects = {}
    for number in range(8):
        lines = [".data", f".globl own{number}\nown{number}: .byte 0"]
        for other in chance.sample([other for other in range(8) if other != number], 2):
            use = chance.choice(list(USES) if number < 2 else list(USES)[1:])
            lines.append(USES[use].format(f"own{other}"))
        name = f"{'lazy' if number >= 2 else 'main'}{number}.o"
        project.run("as", project.write("in.s", "\n".join(lines) + "\n"), "-o", name)
        objects[name] = ElfFile(memoryview((project / name).read_bytes())).symbols()

    names = list(objects)
    traced = [f"--trace-symbol=own{number}" for number in range(8)]
    line = *names[:2], "--start-lib", *names[2:], "--end-lib", "--trace", *traced
    said = project.run(LLVM / "ld.lld", "-shared", *line, "-o", "out.so").out
    assert sorted(re.findall(r"(?m)^\w+\.o$", said)) == sorted(table_of(objects).linked)
