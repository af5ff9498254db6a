import subprocess
import textwrap

import pytest
from harness import LLVM, need

from pylinkwrap.ir.module import Module


def _as_llvm_prints_it(text):
    """Return the text after llvm-as, which also verifies it, and llvm-dis. Comments and empty lines are left out."""
    assembled = subprocess.run([LLVM / "llvm-as"], input=text, capture_output=True, check=False)
    assert assembled.returncode == 0, assembled.stderr.decode() + text.decode()
    printed = subprocess.run([LLVM / "llvm-dis"], input=assembled.stdout, capture_output=True, check=True).stdout
    return [line for line in printed.decode().splitlines() if line and not line.startswith(";")]


@pytest.fixture
def parse():
    """Parse indented text, after llvm-as has accepted it."""
    need(LLVM / "llvm-as")

    def parsed(text):
        content = textwrap.dedent(text).encode()
        _as_llvm_prints_it(content)
        return Module(content)

    return parsed


@pytest.fixture
def assert_same():
    """Assert that llvm-as accepts a module, and that LLVM reads it as it reads the expected text."""

    def check(module, expected):
        assert _as_llvm_prints_it(module.text) == _as_llvm_prints_it(textwrap.dedent(expected).encode())

    return check
