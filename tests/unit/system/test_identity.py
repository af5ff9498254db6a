"""A container's image gives two different files one device, inode, size and time. Mounting one takes privileges."""

import os

import pytest

from pylinkwrap.jobs.cache import Cache
from pylinkwrap.system import startup
from pylinkwrap.system.identity import lasting_identity, quick_identity


@pytest.fixture
def in_an_image(monkeypatch, tmp_path):
    real = os.stat

    def fixed(path, **options):
        status = real(path, **options)
        if not str(path).startswith(str(tmp_path / "image")):
            return status
        times = {f"st_{kind}time_ns": 10**9 for kind in "amc"}
        return os.stat_result((status.st_mode, 2, 7, 1, 0, 0, status.st_size, 1, 1, 1), times)

    (tmp_path / "image").mkdir()
    monkeypatch.setattr(os, "stat", fixed)
    return tmp_path / "image"


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_what_was_learned_of_a_file_is_not_used_for_the_next_images(tmp_path, in_an_image, size):
    path, cache, seen = in_an_image / "libh.a", Cache(str(tmp_path / "cache")), set()
    for last in b"12":
        path.write_bytes(bytes(size) + bytes([last]))
        seen |= {cache.file_digest(str(path)), lasting_identity(str(path)), startup._identity(str(path))}
    assert len(seen) == (6 if size == 10 else 4)  # a large file's lasting identity is its digest


def test_a_folder_is_known_by_its_names(in_an_image):
    before = quick_identity(str(in_an_image))
    (in_an_image / "ld.lld").touch()
    assert quick_identity(str(in_an_image)) != before


def test_a_large_program_is_known_by_its_build_id(project, in_an_image):
    identities = []
    for value in (1, 2):
        source = project.write("big.c", f"char big[2 << 20] = {{[1 << 20] = {value}}};")
        project.run("gcc", "-shared", source, "-Wl,--build-id", "-o", "image/libbig.so")
        identities.append(quick_identity(str(in_an_image / "libbig.so")))
    assert all(identities) and identities[0] != identities[1]
