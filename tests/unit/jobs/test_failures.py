"""Complaints are read from what the real linkers print."""

import pytest
from harness import LINKERS

from pylinkwrap.errors import Duplicate, JobFailed, Undefined
from pylinkwrap.jobs.failures import typed_failure


@pytest.mark.parametrize("linker", LINKERS)
def test_failures_have_their_class_whatever_the_files_are_called(project, linker):
    user = project.compile("duplicate symbol: x", "int absent(void); int main(void) { return absent(); }")
    one, two = (project.compile(name, "int main(void) { return 0; }") for name in ("undefined", "undefined symbol: y"))
    for arguments, kind, symbols in [
        ([user], Undefined, ("absent",)),
        ([one, two], Duplicate, ("main",)),
        ([one, "-lundefined"], JobFailed, ()),
    ]:
        printed = project.attempt("clang-22", f"-fuse-ld={linker}", *arguments, env={"LC_ALL": "C"}).err
        failure = typed_failure("it failed", 1, printed)
        assert type(failure) is kind and [name.rpartition(" ")[2] for name in failure.symbols] == list(symbols), printed
