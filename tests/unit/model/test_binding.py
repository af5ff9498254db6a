import pytest

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import BY_LAST_SEGMENT, BY_OPTION, BY_PATH, EXACT, SymbolIndex

SYMBOLS = ["plain", "_ZN1a5plainEv", "_ZN1a4sameEv", "_ZN1b4sameEv", "_RINvCs1_4demo4fillfEB2_"]


@pytest.mark.parametrize(
    ("name", "wanted", "rule", "candidates"),
    [
        ("plain", "", EXACT, ["plain"]),
        ("b::same", "", BY_PATH, ["_ZN1b4sameEv"]),
        ("_RINvCs2_4demo4fillfEB2_", "", BY_PATH, ["_RINvCs1_4demo4fillfEB2_"]),
        ("same", "", BY_LAST_SEGMENT, ["_ZN1a4sameEv", "_ZN1b4sameEv"]),
        ("fill", "", BY_LAST_SEGMENT, []),
        ("plain", "a::plain", BY_OPTION, ["_ZN1a5plainEv"]),
    ],
)
def test_the_first_rule_with_candidates_decides(name, wanted, rule, candidates):
    assert SymbolIndex(SYMBOLS).match(Entry(name, device_name=wanted)) == (rule, candidates)
