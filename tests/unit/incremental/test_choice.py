import pytest
from unit_values import link_in

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.table import parse_target
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.incremental.choice import mention_incremental
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.plan import Plan


def links(link, files=2, **fields):
    targets = [parse_target("amdgcn-amd-amdhsa", arch) for arch in ("gfx90a", "gfx1100")]
    code = {
        target: [DeviceObject(ObjectId.named("a.o"), target, "hip", ByteRange.of_bytes(b"BC\xc0\xde"), False)] * files
        for target in targets
    }
    return [DeviceLink(Plan(target, symbol_table(code[target]), **fields), "", link) for target in targets]


def test_a_slow_full_link_mentions_the_option_once(tmp_path, capfd):
    for _ in range(2):
        mention_incremental(links(link_in(tmp_path)), 100)
    assert capfd.readouterr().err.count("took 100 s. With --device-lto=incremental") == 1


@pytest.mark.parametrize(
    ("options", "fields", "seconds"),
    [
        ({}, {}, 30),
        ({"device_lto": "full"}, {}, 100),
        ({}, {"files": 1}, 100),
    ],
    ids=["not on a terminal", "asked for", "one file"],
)
def test_other_links_say_nothing(tmp_path, capfd, options, fields, seconds):
    mention_incremental(links(link_in(tmp_path, **options), **fields), seconds)
    assert capfd.readouterr().err == ""
