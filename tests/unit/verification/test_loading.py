from pylinkwrap.errors import InputError
from pylinkwrap.formats.entries import Entry
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.verification.checks import loading
from pylinkwrap.verification.checks.loading import Subject, check_file
from pylinkwrap.verification.files.linked import LinkedFile


def findings_for(*entries):
    file = LinkedFile([], {}, frozenset(), entries=entries)
    return check_file(Subject("app", file, None, [], set(), Loader([]), [], [], may_share_code=False))


def test_an_address_may_repeat_only_under_its_own_name():
    first = Entry("first", address=8, section="one")
    assert findings_for(first, first, first._replace(section="two"), Entry("other", address=16)) == []
    (finding,) = findings_for(first, Entry("second", address=8))
    assert finding.is_silent and "first and second have one address" in finding.message


def test_a_variable_in_two_tables_has_two_copies():
    variable = Entry("v", size=4, address=8, section="one")
    (finding,) = findings_for(variable, variable._replace(section="two"))
    assert "two copies of v" in finding.message


def test_a_check_that_cannot_read_keeps_no_other_from_its_finding(monkeypatch):
    def unreadable(_subject):
        raise InputError("libx.so: it is damaged")

    monkeypatch.setattr(loading, "FILE_CHECKS", (unreadable, *loading.FILE_CHECKS))
    unchecked, found = findings_for(Entry("a", address=8), Entry("b", address=8))
    assert (unchecked.severity, found.severity) == ("not checked", "error") and "libx.so" in unchecked.message
