"""Our splitting of response files, held against the real linkers'."""

import re

import pytest
from harness import LLVM
from hypothesis import given, settings
from hypothesis import strategies as st

from pylinkwrap.formats.response import GNU, WINDOWS, render, split
from pylinkwrap.host.arguments.response_files import ResponseFiles

WORDS = st.lists(st.text("ab \t\n\"'\\é#@", min_size=1).filter(lambda word: word[0] != "@"), max_size=5)


@pytest.mark.parametrize("syntax", [GNU, WINDOWS])
def test_what_we_write_we_read_back(tmp_path, syntax):
    @given(WORDS)
    def check(words):
        (tmp_path / "r").write_bytes(render(words, syntax))
        assert ResponseFiles().expand([f"@{tmp_path / 'r'}"], syntax)[0].words == words

    check()


@pytest.mark.parametrize(
    ("linker", "syntax", "missing"),
    [
        ("ld.bfd", GNU, r"cannot find (.*): No such file"),
        (LLVM / "ld.lld", GNU, r"cannot open (.*): No such file"),
        (LLVM / "lld-link", WINDOWS, r"could not open '(.*)': No such file"),
    ],
)
def test_the_linker_looks_for_the_same_files(project, linker, syntax, missing):
    pieces = st.sampled_from(["a", "b", "é", '"c d"', "'e'", '\\"', "\\\\", "\\f", '""', '"g\\\\"', '"h""i"', '"j\'k"'])
    lines = st.lists(
        st.tuples(st.lists(pieces, max_size=4), st.sampled_from([" ", "\t", "\n", "\r\n\r\n"])), min_size=1, max_size=6
    )

    @settings(max_examples=25)
    @given(lines)
    def check(words):
        text = "".join(f"w{number}{''.join(parts)}.o{space}" for number, (parts, space) in enumerate(words)).rstrip()
        said = project.attempt(linker, "@" + project.write("r.rsp", text), env={"LC_ALL": "C"}).err
        assert re.findall(missing, said) == split(text.encode(), syntax)

    check()
