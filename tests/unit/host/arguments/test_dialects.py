"""Reading link lines."""

import re

import pytest
from harness import LLVM

from pylinkwrap.errors import LinkError
from pylinkwrap.host.arguments import ld, linkexe
from pylinkwrap.host.arguments.options import take_options
from pylinkwrap.host.arguments.response_files import Argument, all_words
from pylinkwrap.host.arguments.style import detect_style


@pytest.mark.parametrize(
    ("words", "inputs", "output"),
    [
        ("-oout a.o -l m -lc --library=z", ["a.o", "m", "c", "z"], "out"),
        ("--output out -export-dynamic a.o -eh-frame-hdr b.o", ["a.o", "b.o"], "out"),
        ("-soname x.so -e main -Ttext 0 -z now -m elf_x86_64 a.o", ["a.o"], ""),
        ("--version-scr v.map --build-id a.o --export-dynamic b.o --trace c.o", ["a.o", "b.o", "c.o"], ""),
        ("-plugin p.so -plugin-opt=x -R just.o -b binary data -b elf64-x86-64 a.o", ["a.o"], ""),
        ("-orphan-handling warn -T s.ld -Map m", ["s.ld"], ""),
    ],
)
def test_ld_inputs(words, inputs, output):
    line = ld.read("ld", words.split())
    assert ([request.name for request in line.requests], line.output) == (inputs, output)


@pytest.mark.parametrize(
    ("words", "field", "value"),
    [
        ("-soname a -h b", "soname", "b"),
        ("-ha --soname=b -ha", "soname", "a"),
        ("-melf_x86_64", "emulation", "elf_x86_64"),
        ("--static", "asks_for_static", True),
        ("-o -static", "asks_for_static", False),
        ("--script s.ld", "places_sections", True),
        ("-Ttext=0", "places_sections", True),
        ("-E", "exports_symbols", True),
        ("--dynamic-list list", "exports_symbols", True),
        ("-o -Example", "exports_symbols", False),
        ("-z start-stop-gc", "has_start_stop_gc", True),
        ("--unresolved-symbols ignore-all", "allows_undefined_in_libraries", True),
        ("-allow-shlib-undefined", "allows_undefined_in_libraries", True),
        ("--allow-shlib-undefined --no-allow-shlib-undefined", "allows_undefined_in_libraries", False),
    ],
)
def test_ld_options_in_every_spelling(words, field, value):
    assert getattr(ld.read("ld", words.split()), field) == value


def test_no_flag_of_a_real_linker_swallows_the_next_word(project):
    listing = "".join(project.run(linker, "--help").out for linker in ("ld.bfd", "ld.gold", LLVM / "ld.lld", "mold"))
    flags = set(re.findall(r"(?:^  |, )(--[\w-]+)(?=  |$|, )", listing, re.MULTILINE))
    with_value = {f"--{name}" for name in re.findall(r" --?([\w-]+)(?:=| [A-Z<\[]|\[)", listing)}
    assert len(flags) > 200
    assert {flag for flag in flags - with_value if ld.takes_value(flag)} == set()


def test_link_exe_options_and_unix_paths(monkeypatch):
    monkeypatch.setenv("LINK", "/dll")
    monkeypatch.setenv("_LINK_", "last.lib")
    words = ["/tmp/a.obj", "/x", "/DEBUG", "-LibPath:C:\\l", "/WHOLEARCHIVE:w.lib", "/DefaultLib:k", "/opt:ref"]
    line = linkexe.read("link.exe", words)
    assert [(each.name, each.whole) for each in line.requests] == [
        ("/tmp/a.obj", False), ("/x", False), ("w.lib", True), ("k.lib", False), ("last.lib", False),
    ]  # fmt: skip
    assert (line.output, line.search_dirs[:1]) == ("a.dll", ["C:\\l"])


@pytest.mark.parametrize(
    ("words", "linker", "style"),
    [
        ("a.o b.o -L. -lm -shared -o app", "", "cc"),
        ("-m64 a.o -Wl,--as-needed", "some-script", "cc"),
        ("a.o", "x86_64-linux-gnu-gcc-12", "cc"),
        ("-m elf_x86_64 a.o", "", "ld"),
        ("a.o", "/opt/ld.lld-22", "ld"),
        ("a.o", "some-script", "ld"),
        ("a.obj -out:a.exe", "/usr/bin/ld", "link"),
        ("a.obj /NOLOGO", "", "link"),
        ("a.o -o /out:file", "", "cc"),
        ("a.obj -Xlinker /out:a.exe", "clang", "cc"),
    ],
)
def test_styles(words, linker, style):
    assert detect_style(words.split(), linker) == style


def take(words):
    options, rest = take_options([Argument(word, [word]) for word in words.split()], ld.takes_value, owns_mllvm=True)
    return options, all_words(rest)


def test_our_options_in_every_spelling():
    options, rest = take(
        "--kernel=a -Wl,-z,now,--kernel=b -Xlinker --kernel -Xlinker c -Wl,--explain -o --dry-run -mllvm -x"
    )
    assert (options.kernels, options.explain, options.dry_run, options.llvm_options) == (
        ("a", "b", "c"),
        True,
        False,
        ("-x",),
    )
    assert rest == ["-Wl,-z,now", "-o", "--dry-run"]


@pytest.mark.parametrize(
    "word", ["--missing-kernels=maybe", "--wrapper-jobs=0", "--explain=1", "--kernel", "--compression-level=x"]
)
def test_bad_values_name_the_option(word):
    with pytest.raises(LinkError, match=word.partition("=")[0]):
        take(word)
