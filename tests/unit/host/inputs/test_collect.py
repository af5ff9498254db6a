import errno

from unit_values import inputs_of

from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf_peek import peek_section_names
from pylinkwrap.host.inputs import collect, index
from pylinkwrap.jobs import cache


def test_fat_objects_are_found_once_and_as_eagerly_as_any_mention_asks(project):
    main, a, b = project.two_kernels()
    library = project / project.archive("libb.a", main, b)
    lazily = inputs_of(project / a, library, library)
    assert [(host.id.member, host.lazy) for host in lazily.objects] == [("", False), ("b.o", True)]
    assert [host.lazy for host in inputs_of(library, "--whole-archive", library).objects] == [False]


def test_a_name_that_only_sounds_like_offloading_is_plain(project):
    compiled = project.compile("tcp", "int tcp_offloading(void) { return 1; }", "-ffunction-sections")
    assert inputs_of(project / compiled).objects == []


def test_lto_and_namesakes_are_noticed(project):
    plain, bitcode = project.compile("plain", "int x;"), project.compile("bitcode", "int y;", "-flto")
    twice = project / project.archive("libtwice.a", plain, plain, mode="qcs")
    assert (inputs_of(twice).has_lto, inputs_of(twice).archives_with_duplicate_names) == (False, {str(twice)})
    assert inputs_of(project / bitcode).has_lto


def test_a_plain_archive_is_read_again_only_after_it_has_changed(project, monkeypatch):
    plain, notes = project.compile("plain", "int x;"), cache.Cache(str(project / "cache"))
    library = project / project.archive("libk.a", *[plain] * 100, mode="qcs")
    monkeypatch.setattr(cache, "is_settled", lambda _: True)
    assert inputs_of(library, cache=notes).objects == []
    with monkeypatch.context() as unreadable:
        unreadable.setattr(collect, "whole_contents_of", None)
        assert inputs_of(library, cache=notes).objects == []
    project.archive("libk.a", project.kernel("k", 1), mode="qcs")
    assert [host.id.member for host in inputs_of(library, cache=notes).objects] == ["k.o"]


def test_an_archive_that_could_not_be_read_is_not_remembered_as_plain(project, monkeypatch):
    notes = cache.Cache(str(project / "cache"))
    library = project / project.archive("libk.a", *[project.kernel("k", 1)] * 30, mode="qcs")
    monkeypatch.setattr(cache, "is_settled", lambda _: True)

    def out_of_memory(path):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    with monkeypatch.context() as short_of_memory:
        short_of_memory.setattr(index, "objects_in", out_of_memory)
        assert inputs_of(library, cache=notes).objects == []
    assert len(inputs_of(library, cache=notes).objects) == 30


def test_every_sign_is_seen_among_thousands_of_sections(project):
    signs = [".llvm.offloading", "omp_offloading_entries", "llvm_offload_entries", ".nvFatBinSegment", ".deplibs"]
    signs += ["__CLANG_OFFLOAD_BUNDLE__", ".gnu.lto_"]
    others = [f".{kind}.{'long' * 20}{number}" for kind in ("text", "rodata") for number in range(1000)]
    source = "".join(f".section {name}\n.byte 0\n" for name in [*others, *signs])
    names = peek_section_names(read_file(project / project.compile("many", source, suffix=".s")))
    assert [sign for sign in signs if sign.encode() not in names] == []
    assert len(names) < len("".join(others)) / 2
