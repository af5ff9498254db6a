import os

import pytest
from harness import ROOT

from pylinkwrap.errors import LinkError
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.toolchain.resolved import Toolchains

FORMAT_1 = (ROOT / "tests/released/20916a5/profile.toml").read_text()  # it has every key


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def load(content=None, choice=None, **options):
        if content is not None:
            (tmp_path / "p.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Toolchains(Cache(str(tmp_path / "cache"))).get(
            str(tmp_path / "p.toml") if choice is None else choice, **options
        )

    return load


def test_format_1_however_it_was_saved(load, tmp_path):
    toolchain = load(FORMAT_1)
    named = {role: path for role, path in toolchain.tools.items() if role != "sycl_linker"}  # that key came later
    assert named == {"lld": "/usr/lib/llvm-22/bin/ld.lld"} and toolchain.cuda_path == "/cuda"
    assert toolchain.runtime_dirs[:2] == [str(tmp_path / "lib"), "/usr/lib/llvm-22/lib"]
    assert toolchain.device_symbols == [("ours", ["f*"], ["v"])]
    assert load() == toolchain  # as remembered
    for variant in (
        FORMAT_1.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        FORMAT_1.rstrip(),
        FORMAT_1.encode("utf-16"),
    ):
        assert load(variant) == toolchain


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format = 1\n[tools]\ndir = []", "unknown key 'tools.dir'; the nearest valid one is 'dirs'"),
        ("fromat = 1", "unknown key 'fromat'; the nearest valid one is 'format'"),
        ("format = 1\nruntime_dirs = []", "the nearest valid one is 'libraries.runtime_dirs'"),
        ("format = 1\nllvm = 'new'", "key 'llvm'"),
        ("llvm = 22", "add format = 1"),
        ("format = 2", "format 2 is not known"),
        ("format = ", "not valid TOML"),
        (b"\xff", "not valid TOML"),
        ("format = 1\nextends = 'p.toml'", "extends itself"),
        ("format = 1\nextends = 'llvm-3'", "llvm-19, llvm-22"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(load, content, message):
    with pytest.raises(LinkError) as failure:
        load(content)
    assert "p.toml: " in str(failure.value) and message in str(failure.value)


def test_the_default_suits_the_objects_unless_the_user_has_one(load, tmp_path):
    assert (load(choice="").name, load(choice="", llvm=19).name) == ("llvm-22", "llvm-19")
    os.makedirs(tmp_path / "config/pylinkwrap/toolchains")
    (tmp_path / "config/pylinkwrap/toolchains/default.toml").write_text("format = 1\nextends = 'llvm-19'")
    assert (load(choice="").name, load(choice="").llvm) == ("default", 19)
