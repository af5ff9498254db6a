import pytest
from unit_values import entry, host_object

from pylinkwrap.errors import UsageError
from pylinkwrap.linking.select.entries import host_entries


def entries_of(*objects, options=()):
    return [
        (found.name, found.runtime, found.label, found.device_name) for found in host_entries(list(objects), options)
    ]


def test_each_name_once_for_each_runtime_and_only_if_it_has_a_device_symbol():
    first = host_object("a.o", entry("k"), entry("requires", flags=16), entry("extern", 4, size=4, flags=8))
    assert entries_of(first, host_object("b.o", entry("k"), entry("k", 4))) == [
        ("k", "openmp", "a.o", ""),
        ("k", "hip", "b.o", ""),
    ]


def test_the_option_binds_an_entry_or_creates_one_for_the_runtime_in_use():
    assert entries_of(host_object("a.o", entry("_ZN1n1kEv", 4)), options=("n::k=other", "new")) == [
        ("_ZN1n1kEv", "hip", "a.o", "other"),
        ("new", "hip", "the command line", ""),
    ]


@pytest.mark.parametrize("option", ["=device", "host="])
def test_a_malformed_option(option):
    with pytest.raises(UsageError, match="--kernel="):
        entries_of(options=(option,))
