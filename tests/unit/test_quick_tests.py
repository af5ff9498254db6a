"""The list of quick tests names tests that exist."""

from harness import ROOT
from quick_tests import QUICK_TESTS


def test_every_quick_test_exists():
    for entry in QUICK_TESTS:
        file_name, _, test = entry.partition("::")
        function = test.partition("[")[0]
        assert f"def {function}(" in (ROOT / "tests" / file_name).read_text(), entry
