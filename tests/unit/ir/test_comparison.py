"""Which differences between two modules make a definition other code."""

import pytest

from pylinkwrap.ir.comparison import describe_definition, describe_kernel, describe_module
from pylinkwrap.ir.graph_reader import read_graph
from pylinkwrap.ir.module import Module

TEXT = """
    %struct.S = type { i32, i32 }
    @table = private unnamed_addr constant [2 x i8] c"ab"
    @through = internal alias i8 (), ptr @helper
    define internal i8 @helper() {
      %byte = load i8, ptr @table
      ret i8 %byte
    }
    define weak void @f(ptr %p) #3 {
      %field = getelementptr %struct.S, ptr %p, i32 0, i32 1
      %value = call i8 @through()
      store i8 %value, ptr %field, !nontemporal !7
      call void @external()
      ret void
    }
    declare void @external()
    attributes #3 = { nounwind "frame-pointer"="all" }
    !7 = !{i32 1}
"""


def descriptions(module):
    return [describe(module, module.by_name["f"]).text for describe in (describe_definition, describe_kernel)]


@pytest.mark.parametrize(
    ("old", "new", "is_same_definition", "is_same_kernel"),
    [
        ("struct.S", "struct.S.5", True, True),
        ("@table", "@.str.2", True, True),
        ("@helper", "@renamed", True, True),
        ("#3", "#0", True, True),
        ("!7", "!1", True, True),
        ('"all"', '"none"', False, True),
        ("{ i32, i32 }", "{ i64, i32 }", False, False),
        ('c"ab"', 'c"ac"', False, False),
        ("@external", "@another", False, False),
        ("nounwind", "noinline", False, False),
    ],
)
def test_what_counts(parse, old, new, is_same_definition, is_same_kernel):
    before = descriptions(parse(TEXT))
    after = descriptions(parse(TEXT.replace(old, new)))
    assert [one == other for one, other in zip(before, after, strict=True)] == [is_same_definition, is_same_kernel]


def test_the_hash_of_a_weak_definition_is_the_released_one(parse):
    """Shared libraries store it, and it is compared at load with what another release stored."""
    assert read_graph(parse(TEXT)).definitions["f"].code == "47042c46d466d5569136d0a2"


def test_the_description_of_a_module_is_the_released_one():
    text = b"; ModuleID = 'a.bc'\n@s = constant [8 x i8] c\" !dbg !1\", !dbg !0\n\n!0 = !{}\n"
    assert describe_module(Module(text)) == b'@s = constant [8 x i8] c" !dbg !1"\n\n'
