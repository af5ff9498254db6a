"""Mutated and truncated real files never get past a parser as anything but a `LinkError`."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parsers import PARSERS
from specimens import make_specimens

from pylinkwrap.errors import LinkError

EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x80"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.one_of(st.sampled_from(EXTREMES), st.binary(min_size=1, max_size=4))), max_size=4
)


@pytest.fixture(scope="module")
def specimens(shared_project):
    return make_specimens(shared_project)


@pytest.mark.parametrize("name", PARSERS)
def test_mutations(specimens, name):
    survived = []

    @settings(max_examples=150)
    @given(
        st.sampled_from(range(len(specimens[name]))),
        EDITS,
        st.one_of(st.just(1), st.floats(0, 1)),
        st.sampled_from([1, 3]),
    )
    def check(choice, edits, kept, skew):
        data = bytearray(specimens[name][choice])
        for place, replacement in edits:
            at = int(place**skew * len(data))  # headers are at the start, and deserve more than their share
            data[at : at + len(replacement)] = replacement
        with contextlib.suppress(LinkError):
            PARSERS[name](memoryview(bytes(data[: int(kept * len(data))])))
            survived.append(choice)

    check()
    assert survived
