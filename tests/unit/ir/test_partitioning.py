"""The graph of a module, and its rewriting for an incremental link. llvm-as checks the input and the output."""

import pytest

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.ir.graph import CALLS_POINTER, FUNCTION, KERNEL, MUST_BE_COPIED, ODR, PRIVATE, STRONG, VARIABLE, WEAK
from pylinkwrap.ir.graph_reader import read_graph
from pylinkwrap.ir.partitioning import apply_promotions, leave_to_other_partitions, without_origin, without_paths

ALIASED = """
    @other_name = alias void (), ptr @f
    define void @f() {
      ret void
    }
"""


def test_the_graph_has_calls_addresses_and_bindings(parse):
    graph = read_graph(
        parse(f"""{ALIASED}
    @count = internal global i32 0
    define linkonce_odr void @counts() {{
      store i32 1, ptr @count
      ret void
    }}
    define internal void @helper(ptr %pointer) {{
      call void %pointer()
      ret void
    }}
    define amdgpu_kernel void @kernel() {{
      call void @helper(ptr @other_name)
      ret void
    }}
    """)
    )
    count = graph.promoted["count"]
    assert {name: (node.kind, node.binding, node.uses, node.addresses) for name, node in graph.definitions.items()} == {
        "f": (FUNCTION, STRONG, (), ()),
        "other_name": (FUNCTION, STRONG, ("f",), ()),
        count: (VARIABLE, ODR, (), ()),
        "counts": (FUNCTION, WEAK, (count,), (count,)),
        "helper": (FUNCTION, PRIVATE, (), ()),
        "kernel": (KERNEL, STRONG, ("helper", "other_name"), ("other_name",)),
    }
    assert graph.definitions["f"].flags & MUST_BE_COPIED
    assert graph.definitions["helper"].flags == CALLS_POINTER
    assert graph.reason_not_to_split is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('module asm "nop"', "has assembly outside its functions"),
        ("!new.thing = !{}", "has !new.thing in its IR"),
        ("@x = thread_local global i8 0", "has x, which is an unknown kind of global"),
        ("@x = global i8 0\n@y = alias i8, ptr @x", "has y, which is an alias of a variable or a kernel"),
    ],
)
def test_what_the_graph_cannot_describe_keeps_a_module_whole(parse, text, reason):
    assert read_graph(parse(text + "\n")).reason_not_to_split == reason


def test_equal_constants_become_one_weak_variable(parse, assert_same):
    module = parse("""
        @one = private unnamed_addr constant i32 7, align 4
        @two = private unnamed_addr constant i32 7, align 4
        @both = global [2 x ptr] [ptr @one, ptr @two]
        @llvm.used = appending global [1 x ptr] [ptr @both], section "llvm.metadata"
    """)
    graph = read_graph(module)
    name = graph.promoted["one"]
    expected = f"""
        ${name} = comdat any
        @{name} = weak_odr hidden unnamed_addr constant i32 7, comdat, align 4
        @both = global [2 x ptr] [ptr @{name}, ptr @{name}]
    """
    assert_same(apply_promotions(module, graph), expected)


def test_ids_and_paths_are_taken_out(parse, assert_same):
    module = parse("""
        source_filename = "/home/a/k.hip"
        @x.static.abcdef = global i8 0
        @name = constant [15 x i8] c"x.static.abcdef"
        @.str = private unnamed_addr constant [13 x i8] c"/home/a/k.hip", align 1
        @__hip_cuid_abcdef = global i8 0
    """)
    expected = """
        @x.static.0 = global i8 0
        @name = constant [10 x i8] c"x.static.0"
        @_path_tag_0 = external hidden constant [0 x i8], align 1
        @__hip_cuid = internal global i8 0
    """
    module, paths = without_paths(without_origin(module, {".static.abcdef": ".static.0"}), "tag")
    assert_same(module, expected)
    assert paths[1:] == [b'@_path_tag_0 = hidden unnamed_addr constant [13 x i8] c"/home/a/k.hip"']


def test_definitions_are_left_to_other_partitions(parse, assert_same):
    module = parse("""
        $f = comdat any
        $table = comdat any
        @table = weak_odr constant i32 7, comdat, align 4
        define linkonce_odr i32 @f(i32 %x) comdat !note !0 {
          ret i32 %x
        }
        !0 = !{}
    """)
    expected = """
        @table = available_externally constant i32 7, align 4
        declare i32 @f(i32)
    """
    assert_same(leave_to_other_partitions(module, {"f", "table"}), expected)


@pytest.mark.parametrize("name", ["f", "other_name"])
def test_an_alias_is_not_parted_from_its_aliasee(parse, name):
    with pytest.raises(UnsupportedIR, match="other_name is an alias"):
        leave_to_other_partitions(parse(ALIASED), {name})
