import pytest
from harness import UNPACKED, need

from pylinkwrap.formats.bitcode import Bitcode
from pylinkwrap.formats.bitcode_tables import BitcodeSymbols, for_full_lto, llvm_version

SOURCE = """int variable = 1, tentative, missing(void); extern int absent; static volatile int own;
__attribute__((weak)) int yielding(void) { return missing() + absent + own; }
static __attribute__((used)) void local(void) {}"""


@pytest.mark.parametrize("major", [19, 20, 21, 22, 23])
def test_the_tables_agree_with_the_module(project, monkeypatch, major):
    clang = f"clang-{major}" if major in (19, 22) else UNPACKED / f"llvm-{major}/bin/clang"
    need(clang)
    view = memoryview((project / project.compile("a", SOURCE, "-flto=thin", "-fcommon", clang=clang)).read_bytes())
    quick = sorted(Bitcode(view).symbols()), Bitcode(view).private_names()
    assert llvm_version(view) == major and Bitcode(view)._symbol_table().is_usable
    assert Bitcode(view).is_thin and not Bitcode(memoryview(for_full_lto(view))).is_thin
    monkeypatch.setattr(Bitcode, "_symbol_table", lambda _: BitcodeSymbols(view[:0], b""))
    assert quick == (sorted(Bitcode(view).symbols()), {"own", "local"})
