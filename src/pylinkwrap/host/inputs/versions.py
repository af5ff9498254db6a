"""This module finds which version of LLVM made an object, so that the link can use tools that can read it."""

from __future__ import annotations

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.inputs.index import reader_of, unless_damaged
from pylinkwrap.host.inputs.objects import EmbeddedCode, HostObject

_SIGNATURE = b"lang version "  # clang's or flang's, after any vendor's name
# These put their name on an unchanged LLVM.
_DISTRIBUTIONS = ("Alpine", "Debian", "FreeBSD", "Homebrew", "OpenBSD", "Raspbian", "Ubuntu")


def newest_llvm(extracted: list[HostObject], not_extracted: list[HostObject]) -> int:
    """Return the newest major version among the objects with device code, or 0 if none tells.

    An archive member that the host does not extract counts if its device code is bitcode. The device linker reads
    that bitcode to see what it defines, and cannot read any that is newer than itself.
    """
    newest = max((host_object.llvm for host_object in extracted if host_object.code), default=0)
    for host_object in not_extracted:
        if host_object.llvm > newest and any(identify.is_bitcode(code.content.view()) for code in host_object.code):
            newest = host_object.llvm
    return newest


def fork_of(objects: list[HostObject], llvm: int) -> str:
    """Return the vendor whose fork of that LLVM made the objects, such as "AMD", or "" for the project's own LLVM.

    Only the first object with device code from that version is asked. Its signature is like "AMD clang version 19".
    """
    first = next((host_object for host_object in objects if host_object.code and host_object.llvm == llvm), None)
    reader = reader_of(first.id.byte_range.view()) if first else None
    if not isinstance(reader, ElfFile):
        return ""
    for comment in unless_damaged(lambda: reader.sections_named(".comment"), list[memoryview]()):
        for text in bytes(comment).split(b"\0"):
            before, has_signature, _ = text.partition(_SIGNATURE)
            words = decode(before).split()  # the last is the first letter of "clang"
            if has_signature and len(words) > 1 and words[0] not in _DISTRIBUTIONS:
                return words[0]
    return ""


def llvm_of_object(view: memoryview, reader: ObjectFile, device_code: tuple[EmbeddedCode, ...]) -> int:
    """Return the major version that made a host object. If the object has no signature, its device bitcode tells."""
    if version := _signed_version(view, reader):
        return version
    from pylinkwrap.formats.bitcode_tables import llvm_version  # nearly every object has a signature

    for code in device_code:
        bitcode = code.content.view()
        if identify.is_bitcode(bitcode):
            return unless_damaged(lambda: llvm_version(bitcode), 0)  # noqa: B023  it is called at once
    return 0


def llvm_of(view: memoryview) -> int:
    """Return the newest major version whose compiler has left its signature in an ELF or bitcode file, or 0."""
    return _signed_version(view, reader_of(view))


def _signed_version(view: memoryview, reader: ObjectFile | None) -> int:
    """Return the newest major version that a signature names, or 0. In ELF, only `.comment` is searched."""
    texts = [view]
    if isinstance(reader, ElfFile):
        texts = unless_damaged(lambda: reader.sections_named(".comment"), list[memoryview]())
    newest = 0
    for text in texts:
        for rest in bytes(text).split(_SIGNATURE)[1:]:
            major = rest[:3].partition(b".")[0]
            if major.isdigit():
                newest = max(newest, int(major))
    return newest
