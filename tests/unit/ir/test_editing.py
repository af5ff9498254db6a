"""Each edit, with its input and the expected output. llvm-as checks both."""

import pytest

from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.ir.editing import declare, export, names_in_use, remove_kernels, rename
from pylinkwrap.ir.remainder import replace_frem

# As clang emits a constructor or a destructor.
CONSTRUCTOR = """
    @complete = hidden unnamed_addr alias void (ptr), ptr @base
    define hidden void @base(ptr %this) {
      store i32 1, ptr %this
      ret void
    }
    define void @user() {
      call void @complete(ptr null)
      call void @base(ptr null)
      ret void
    }
"""
USER = CONSTRUCTOR[CONSTRUCTOR.index("    define void @user") :]


def test_a_function_is_preempted_together_with_its_alias(parse, assert_same):
    expected = """
    declare void @complete()
    declare void @base()
    """
    assert_same(declare(parse(CONSTRUCTOR), {"base", "complete"}), expected + USER)


def test_an_alias_keeps_the_body_of_a_preempted_function(parse, assert_same):
    expected = """
    @complete = hidden unnamed_addr alias void (ptr), ptr @base.preempted
    declare void @base()
    define internal void @base.preempted(ptr %this) {
      store i32 1, ptr %this
      ret void
    }
    """
    assert_same(declare(parse(CONSTRUCTOR), {"base"}), expected + USER)


def test_only_the_alias_is_preempted(parse, assert_same):
    expected = CONSTRUCTOR.replace(
        "@complete = hidden unnamed_addr alias void (ptr), ptr @base", "declare void @complete()"
    )
    assert_same(declare(parse(CONSTRUCTOR), {"complete"}), expected)


def test_the_aliases_of_a_variable_keep_their_address_spaces(parse, assert_same):
    module = parse("""
        @pair = addrspace(1) global [2 x i32] [i32 1, i32 2], align 4
        @whole = alias [2 x i32], ptr addrspace(1) @pair
        @half = alias i32, getelementptr (i8, ptr addrspace(1) @pair, i64 4)
        @flat = alias i32, addrspacecast (ptr addrspace(1) @pair to ptr)
        @stays = alias i32, ptr addrspace(1) @whole
    """)
    expected = """
        @pair = external addrspace(1) global [0 x i8]
        @pair.preempted = internal addrspace(1) global [2 x i32] [i32 1, i32 2], align 4
        @whole = external addrspace(1) global [0 x i8]
        @half = external addrspace(1) global [0 x i8]
        @flat = external global [0 x i8]
        @whole.preempted = internal alias [2 x i32], ptr addrspace(1) @pair.preempted
        @stays = alias i32, ptr addrspace(1) @whole.preempted
    """
    assert_same(declare(module, {"pair", "whole", "half", "flat"}), expected)


def test_an_ifunc_and_its_resolver(parse, assert_same):
    module = parse("""
        @kept = ifunc void (), ptr @resolver
        @lost = ifunc void (), ptr @resolver
        define ptr @resolver() {
          ret ptr null
        }
    """)
    expected = """
        @kept = ifunc void (), ptr @resolver.preempted
        declare void @lost()
        declare void @resolver()
        define internal ptr @resolver.preempted() {
          ret ptr null
        }
    """
    assert_same(declare(module, {"lost", "resolver"}), expected)


COMDATS = """
    $leader = comdat any
    $other = comdat any
    @leader = linkonce_odr thread_local global i32 0, comdat, align 4
    @guard = linkonce_odr global i64 0, comdat($leader), align 8
    @other = linkonce_odr global i32 0, comdat
    define internal void @initialise() comdat($leader) {
      ret void
    }
"""


def test_the_members_leave_the_comdat_of_a_preempted_leader(parse, assert_same):
    expected = """
        $other = comdat any
        @leader = external thread_local global [0 x i8]
        @guard = linkonce_odr global i64 0, align 8
        @other = linkonce_odr global i32 0, comdat
        define internal void @initialise() {
          ret void
        }
    """
    assert_same(declare(parse(COMDATS), {"leader"}), expected)


def test_a_strong_member_cannot_leave_its_comdat(parse):
    with pytest.raises(UnsupportedIR, match="guard is in one comdat"):
        declare(parse(COMDATS.replace("@guard = linkonce_odr", "@guard =")), {"leader"})


def test_renaming_leaves_strings_and_comdats_alone(parse, assert_same):
    module = parse("""
        $f = comdat any
        @text = constant [2 x i8] c"@f"
        @pointers = global [2 x ptr] [ptr @f, ptr @f.1]
        @f = weak global i32 0, comdat
        declare void @f.1()
    """)
    expected = r"""
        $f = comdat any
        @text = constant [2 x i8] c"@f"
        @pointers = global [2 x ptr] [ptr @"new \22f", ptr @f.1]
        @"new \22f" = weak global i32 0, comdat($f)
        declare void @f.1()
    """
    assert_same(rename(module, {"f": 'new "f'}), expected)


def test_a_reference_may_be_renamed_to_a_definition_of_the_same_module(parse, assert_same):
    module = parse("""
        @pointer = global ptr @f
        declare void @f()
        declare void @__real_f()
        define void @__wrap_f() {
          call void @__real_f()
          ret void
        }
    """)
    expected = """
        @pointer = global ptr @__wrap_f
        declare void @f()
        define void @__wrap_f() {
          call void @f()
          ret void
        }
    """
    assert_same(rename(module, {"f": "__wrap_f", "__real_f": "f"}), expected)


@pytest.mark.parametrize("other", ["@a = global i8 0", "@a = external global i8"])
def test_renaming_to_the_name_of_a_local_definition_is_refused(parse, other):
    with pytest.raises(UnsupportedIR, match="two globals named b"):
        rename(parse(f"{other}\n@b = internal global i8 0\n"), {"a": "b"})


def test_a_symbol_that_assembly_mentions_is_in_use_and_is_not_edited(parse):
    module = parse('module asm "\\09.set other, f"\n@f = global i8 0\n@g = global i8 0\n')
    assert names_in_use(module) & {"f", "g"} == {"f"}
    with pytest.raises(UnsupportedIR, match="mentions f"):
        declare(module, {"f"})
    with pytest.raises(UnsupportedIR, match="mentions f"):
        rename(module, {"f": "h"})
    assert declare(module, {"g"}).by_name["g"].is_declaration


def test_exporting_functions_variables_and_aliases(parse, assert_same):
    text = """
        @variable = {internal}global i32 0
        @untouched = internal global i32 0
        @other_name = {hidden}alias void (), ptr @kernel
        define {internal}amdgpu_kernel void @kernel() {{
          ret void
        }}
    """
    module = parse(text.format(internal="internal ", hidden="hidden "))
    assert_same(export(module, {"variable", "other_name", "kernel"}), text.format(internal="", hidden=""))


def test_a_kernel_is_removed_unless_code_or_an_alias_uses_it(parse, assert_same):
    module = parse("""
        $unused = comdat any
        @__clang_gpu_used_external = internal global [2 x ptr] [ptr @unused, ptr @aliased]
        @.offloading.entry.unused = weak constant { ptr } { ptr @unused }
        @other_name = alias void (), ptr @aliased
        define weak_odr amdgpu_kernel void @unused() comdat {
          ret void
        }
        define amdgpu_kernel void @aliased() {
          ret void
        }
        !annotations = !{!0}
        !0 = !{ptr @unused}
    """)
    expected = """
        @__clang_gpu_used_external = internal global [2 x ptr] [ptr null, ptr @aliased]
        @.offloading.entry.unused = weak constant { ptr } zeroinitializer
        @other_name = alias void (), ptr @aliased
        declare void @unused()
        define amdgpu_kernel void @aliased() {
          ret void
        }
        !annotations = !{!0}
        !0 = !{ptr @unused}
    """
    assert names_in_use(module) == {"aliased"}
    assert_same(remove_kernels(module, {"unused"}), expected)


def test_frem_becomes_a_call(parse):
    module = parse("""
        define <2 x float> @f(<2 x float> %x, double %y) {
          %scalar = frem nnan double %y, 3.0
          %vector = frem <2 x float> %x, <float 1.0, float 2.0>
          ret <2 x float> %vector
        }
        declare i32 @llvm.ctlz.i32(i32, i1)
    """)
    changed = parse(replace_frem(module).text.decode())
    assert changed.by_name["f"].body.splitlines()[:2] == [
        b"  %scalar = call double @__pylinkwrap_frem_double(double %y, double 3.0)",
        b"  %vector = call <2 x float> @__pylinkwrap_frem_float_x2(<2 x float> %x, <2 x float> <float 1.0, float 2.0>)",
    ]
    assert replace_frem(changed) is changed
