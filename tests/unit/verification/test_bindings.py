import pytest
from unit_values import image

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import bind_entries
from pylinkwrap.verification.checks.bindings import check_bindings


def findings(names, *images, policy=""):
    entries = [Entry(name, runtime=images[0].runtimes[0], origin=ObjectId.named("a.o")) for name in names]
    return check_bindings(entries, bind_entries(entries, list(images)), policy)


@pytest.mark.parametrize(
    ("second", "policy", "severities"),
    [(["k"], "", []), ([], "", ["warn"]), ([], "error", ["error"]), ([], "ignore", [])],
)
def test_a_kernel_that_one_image_lacks(second, policy, severities):
    found = findings(["k"], image(["k"]), image(second, arch="gfx1100"), policy=policy)
    assert [finding.severity for finding in found] == severities


def test_ambiguity_is_an_error_under_any_policy():
    (finding,) = findings(["k"], image(["_ZN1a1kEv", "_ZN1b1kEv"]), policy="ignore")
    assert finding.severity == "error" and "a::k()" in finding.message and "b::k()" in finding.message


@pytest.mark.parametrize(("kind", "count"), [("openmp", 0), ("hip", 1)])
def test_only_some_runtimes_take_a_name_for_each_image(kind, count):
    images = image(["_ZN1a1kEv"], kind=kind), image(["_ZN1b1kEv"], kind=kind, arch="gfx1100")
    assert len(findings(["k"], *images)) == count


def test_a_long_list_is_cut_short():
    found = findings([f"k{number}" for number in range(25)], image())
    assert len(found) == 21 and found[-1][:2] == ("error", "5 more entries cannot be bound")
