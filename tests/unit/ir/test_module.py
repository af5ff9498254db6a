"""The parser cuts IR text into its globals, loses nothing, and refuses other layouts."""

import subprocess
import sys

import pytest

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.ir.module import Form, Module

EVERY_FORM = r"""
    target triple = "amdgcn-amd-amdhsa"
    module asm "call in_assembly"
    %"struct.a@b" = type { i32 }
    $variable = comdat any
    $group = comdat nodeduplicate
    @variable = weak_odr addrspace(1) global i32 0, comdat, align 4
    @"odd \22name" = private constant [14 x i8] c"@text, comdat "
    @"\01elsewhere" = external global i32
    @second = alias i32, ptr addrspace(1) @variable
    @third = alias i32, ptr addrspace(1) @second
    @chosen = ifunc void (), ptr @resolver
    define ptr @resolver() #0 comdat($group) {
      ret ptr null
    }
    declare %"struct.a@b" @declared()
    attributes #0 = { noinline }
    !llvm.module.flags = !{!0}
    !0 = !{i32 1, !"amdhsa_code_object_version", i32 500}
"""


def test_every_form_of_global(parse):
    module = parse(EVERY_FORM)
    assert [(value.name, value.form, value.linkage, value.comdat) for value in module.globals] == [
        ("variable", Form.GLOBAL, b"weak_odr", b"$variable"),
        ('odd "name', Form.CONSTANT, b"private", None),
        ("elsewhere", Form.GLOBAL, b"external", None),
        ("second", Form.ALIAS, None, None),
        ("third", Form.ALIAS, None, None),
        ("chosen", Form.IFUNC, None, None),
        ("resolver", Form.DEFINE, None, b"$group"),
        ("declared", Form.DECLARE, None, None),
    ]
    assert module.object_of(module.by_name["third"]).name == "variable"
    assert module.aliasee_of(module.by_name["chosen"]).name == "resolver"


def test_the_statements_between_the_globals(parse):
    module = parse(EVERY_FORM)
    assert module.triple == "amdgcn-amd-amdhsa"
    assert module.types == {b'%"struct.a@b"': b"type { i32 }"}
    assert module.comdats == {b"$variable": b"any", b"$group": b"nodeduplicate"}
    assert module.attributes_of(module.by_name["resolver"]) == b"{ noinline }"
    assert module.named_metadata == {"!llvm.module.flags"}
    assert module.code_object_version == 500
    assert module.unknown_statements == [b'module asm "call in_assembly"']


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_writing_every_global_back_changes_nothing(parse, newline):
    module = Module(parse(EVERY_FORM).text.replace(b"\n", newline))
    assert module.with_replaced((value, value.text) for value in module.globals).text == module.text


def test_a_global_may_be_the_first_and_the_last_line():
    assert list(Module(b"declare void @f()\n@x = global i8 0").by_name) == ["f", "x"]


@pytest.mark.parametrize(
    "text",
    [
        b"@x = newfangled i32 0\n",
        b"define void @f() { ret void }\ndefine void @g() {\n  ret void\n}\n",
        b"define void @f() {\n  ret void\n",
        b"declare void\n@f()\n",
    ],
)
def test_another_layout_is_refused(text):
    with pytest.raises(UnsupportedIR):
        Module(text)


def test_a_small_link_does_not_import_the_parser():
    """The module that edits bitcode is on the path of every link with device code, and imports `ir` only on use."""
    script = "import sys, pylinkwrap.device_link.editing; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "pylinkwrap.ir.module" not in imported.split()
