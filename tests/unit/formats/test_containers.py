"""Offload binaries, archives, scripts, compression and the kernel table."""

import struct
import zlib

import pytest
import zstandard
from harness import LLVM
from hypothesis import given, settings
from hypothesis import strategies as st

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import archive, bundle, compression, offload, script
from pylinkwrap.formats.binary import ByteRange, read_file
from pylinkwrap.formats.stored.kernel_table import ImageRows, KernelRow, read_kernel_tables, write_kernel_table


def joined(parts):
    return b"".join(chunk for part in parts for chunk in part.chunks())


def summary(data):
    return [
        (each.kind_number, each.triple, each.arch, bytes(each.content))
        for each in offload.read_offload_binaries(memoryview(data))
    ]


def test_concatenated_offload_binaries_with_padding():
    one = joined(
        offload.write_offload_binary(4, offload.OBJECT, "amdgcn-amd-amdhsa", "gfx90a", ByteRange.of_bytes(b"one"))
    )
    from_llvm_19 = one[:34] + b"\3" + one[35:]
    assert summary(one + bytes(24) + from_llvm_19) == [(kind, "amdgcn-amd-amdhsa", "gfx90a", b"one") for kind in (4, 3)]


def test_offload_binary_version_2():
    entries, strings, text = 32, 32 + 3 * 40, 32 + 3 * 40 + 2 * 24
    words = b"triple\0arch\0amdgpu9.08-amd-amdhsagfx908AB"
    data = struct.pack("<4sIQQQ", offload.MAGIC, 2, text + len(words), entries, 3)
    for flags, count, at in ((0, 2, 39), (1, 0, 0), (0, 1, 40)):
        data += struct.pack("<HHIQQQQ", 1, 1, flags, strings, count, text + at, 1)
    data += struct.pack("<6Q", text, text + 12, 21, text + 7, text + 33, 6) + words
    assert summary(data) == [
        (1, "amdgpu9.08-amd-amdhsa", "gfx908", b"A"),
        (1, "amdgpu9.08-amd-amdhsa", "", b"B"),
    ]


@pytest.mark.parametrize("form", ["gnu", "bsd", "coff"])
def test_archive_formats(project, form):
    contents = {"short.o": b"odd", "a name that is longer than sixteen.o": b"even"}
    project.run(
        LLVM / "llvm-ar", f"--format={form}", "rcs", "lib.a", *(project.write(*each) for each in contents.items())
    )
    view = read_file(str(project / "lib.a"))
    assert {name: bytes(view[at : at + size]) for name, at, size in archive.read_members(view)} == contents


@pytest.mark.parametrize(("start", "newline", "end"), [("", "\n", "\n"), ("\ufeff", "\r\n\r\n", "")])
def test_scripts(start, newline, end):
    lines = [
        'INPUT(a.o, "b c.o")/* INPUT(no.o) */',
        "# GROUP(no.a)",
        "GROUP ( -lx AS_NEEDED ( =/y.so ) z.a )",
        "SECTIONS { .text : { *(.text) INPUT_SECTION_FLAGS(SHF_X) no.o(.data) } }",
        "SEARCH_DIR(dir); INCLUDE more.ld",
    ]
    assert [tuple(each) for each in script.read_script((start + newline.join(lines) + end).encode())] == [
        *(("INPUT", name) for name in ("a.o", "b c.o", "-lx", "=/y.so", "z.a")),
        ("SEARCH_DIR", "dir"),
        ("INCLUDE", "more.ld"),
    ]


@pytest.mark.parametrize(("claimed", "message"), [(2**40, "the limit is"), (10, "does not have the 10 bytes")])
def test_decompression_stops_at_the_limit(claimed, message):
    packed = zlib.compress(bytes(10**7))
    with pytest.raises(FormatError, match=message):
        bundle.StoredBundle(memoryview(struct.pack("<4sHHQQ8x", b"CCOB", 3, 0, 32 + len(packed), claimed) + packed))


# As the first release wrote it. Binaries with this table must open in every later one.
TABLE_VERSION_1 = (
    b"PYLWRAP\0" + struct.pack("<4I", 1, 88, 1, 0) + struct.pack("<6I", 64, 68, 70, 1, 48, 1)
    + struct.pack("<4I", 72, 74, 77, 1) + b"hip\0t\0a\0k\0_k\0_k.kd\0" + bytes(5)
)  # fmt: skip


def test_kernel_table_version_1():
    images = [ImageRows("hip", "t", "a", (KernelRow("k", "_k", "_k.kd", True),))]
    assert read_kernel_tables(memoryview(TABLE_VERSION_1 + bytes(8) + TABLE_VERSION_1)) == [images, images]
    assert write_kernel_table(images) == TABLE_VERSION_1
    with pytest.raises(FormatError, match="version 2"):
        read_kernel_tables(memoryview(TABLE_VERSION_1[:8] + b"\2" + TABLE_VERSION_1[9:]))


PIECES = [
    "INPUT",
    "GROUP",
    "INCLUDE",
    "OUTPUT_FORMAT",
    "AS_NEEDED",
    "(",
    ")",
    " ",
    "\n",
    ";",
    '"',
    "#",
    "/* INPUT(x) */",
    "a",
    ",",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_a_long_script_is_read_as_a_short_one(pieces):
    text = "".join(pieces).encode()
    assert list(script.read_script(b" " * 70_000 + text)) == list(script.read_script(text))


@pytest.mark.parametrize("content", [b"", bytes(300_000), bytes(range(256)) * 1000], ids=len)
@pytest.mark.parametrize("has_checksum", [False, True])
def test_a_zstd_frame_ends_where_its_blocks_do(content, has_checksum):
    frame = zstandard.ZstdCompressor(write_checksum=has_checksum).compress(content)
    assert compression.first_zstd_frame(memoryview(frame + frame)) == (content, len(frame))
