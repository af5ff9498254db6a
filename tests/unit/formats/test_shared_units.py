import struct

import pytest

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.stored.shared_units import (
    ExportedObject,
    SharedUnit,
    SymbolSummary,
    read_units,
    write_units,
)

DETAILS = (
    b"\x85\xa4llvm\x16\xa6layout\x00\xa5state\x91\xc4\x01n\xa9libraries\x90"
    b"\xa6pieces\x91\x97\xc4\x03a.o\xc4\x03hip\xc4\x06amdgcn\xc4\x06gfx90a\xc2\x50\x04"
)
VERSION_1 = (
    struct.pack("<8sIIQ20sIIIQQ", b"PLWSHARE", 1, 1, 84 + len(DETAILS), b"\x11" * 20, 7, 16, 72, 84, len(DETAILS))
    + b"liba.so\0code"
    + DETAILS
)
PIECE = ExportedObject("a.o", "hip", "amdgcn", "gfx90a", False, ByteRange.of_bytes(b"code"))
UNIT = SharedUnit("11" * 20, "liba.so", 16, True, True, True, 22, 0, (), (PIECE,))


def test_version_1_stays_as_it_is():
    assert read_units(ByteRange.of_bytes(VERSION_1)) == [UNIT]
    written = b"".join(bytes(part.view()) for part in write_units([UNIT]))
    assert (written[:16], written[24:64], written[72:84]) == (VERSION_1[:16], VERSION_1[24:64], VERSION_1[72:84])
    assert read_units(ByteRange.of_bytes(written)) == [UNIT]


def test_claims_follow_the_details_in_the_order_of_their_keys():
    claims = SymbolSummary(1, 0, 1, 1, "tally"), SymbolSummary(9, 7, 3, 0, "policy")
    written = b"".join(
        bytes(part.view()) for part in write_units([UNIT._replace(summaries=claims[::-1], undefined_symbol="hook")])
    )
    assert read_units(ByteRange.of_bytes(written)) == [UNIT._replace(summaries=claims, undefined_symbol="hook")]
    assert len(written) % 8 == 0 and struct.unpack("<QQ4xHH8xII", written[-40:]) == (9, 7, 3, 0, 2, 1)


def test_a_later_version_asks_for_a_newer_pylinkwrap():
    with pytest.raises(FormatError, match="version 2, which needs a newer"):
        read_units(ByteRange.of_bytes(VERSION_1.replace(b"PLWSHARE\1", b"PLWSHARE\2")))
