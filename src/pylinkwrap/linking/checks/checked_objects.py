"""Remembers what each object of an output registers, so that a relink reads only the objects that have changed."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.model.findings import Finding
from pylinkwrap.model.link import Link
from pylinkwrap.record import Record
from pylinkwrap.system.identity import is_settled, quick_identity
from pylinkwrap.verification.files.registered import RegisteredSymbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FEWEST_OBJECTS = 8  # Reading fewer is as quick as asking the cache.


class ObjectSummary(Record):
    """What the check of one runtime needs to know about one object."""

    symbols: list[RegisteredSymbol]  # those that it registers and that still need a check
    null_stubs: tuple[str, ...]  # nvcc's stubs that launch a null kernel
    gpus: tuple[tuple[str, ...], ...]  # for each of the object's own fat binaries


class CheckedObjects:
    """The summaries that the last link of this output has stored, and those that this link will store.

    Two kinds of object are stored. One has no fat binary, so its symbols have to be found in a device link. The other
    is *complete*: its fat binary has all that it registers. Its summary lists no symbols, since they need no check.
    """

    def __init__(self, runtime: str, link: Link, *, is_empty: bool = False) -> None:
        options = link.options
        rewriting = options.offload_archs, options.ptx_archs, options.no_ptx  # a copy counts as its original
        self._slot = link.runner.slot("checked objects", [os.path.abspath(link.inputs.output), runtime, rewriting], [])
        self._origins = link.inputs.origins
        self._stored: dict[str, Any] = {} if is_empty else self._slot.load() or {}
        self._current: dict[str, Any] = {}
        self._identities: dict[str, str | None] = {}
        self._gpus: set[tuple[str, ...]] = set()
        self._has_skipped_symbols = False

    def summary_of(self, object_id: ObjectId) -> ObjectSummary | None:
        """Return the stored summary of an object, or None if there is none for the object as it is now."""
        key = self._key_of(object_id)
        if key not in self._stored:
            return None
        symbols, null_stubs, gpus = self._current[key] = self._stored[key]
        self._gpus.update(gpus)
        self._has_skipped_symbols = self._has_skipped_symbols or bool(gpus)
        label = object_id.label if symbols else ""
        registered = [RegisteredSymbol(name, is_kernel, label, size, None, False) for name, is_kernel, size in symbols]
        return ObjectSummary(registered, null_stubs, gpus)

    def add(self, object_id: ObjectId, summary: ObjectSummary, *, is_complete: bool) -> None:
        """Note the summary of an object that this link has read."""
        self._gpus.update(summary.gpus)
        key = self._key_of(object_id)
        if key and (is_complete or not summary.gpus) and is_settled(self._origins.get(object_id.path, object_id.path)):
            symbols = (
                [] if is_complete else [(symbol.name, symbol.is_kernel, symbol.size) for symbol in summary.symbols]
            )
            self._current[key] = symbols, summary.null_stubs, summary.gpus

    def may_have_hidden_something(self, findings: list[Finding]) -> bool:
        """Tell whether a check of all symbols could have another result than these findings.

        A complete object may have the template that another lacks, or may register it first and for fewer GPUs.
        """
        return self._has_skipped_symbols and (bool(findings) or len(self._gpus) > 1)

    def save(self) -> None:
        """Store the summaries of this link's objects for the next link."""
        if len(self._current) >= _FEWEST_OBJECTS and self._current.keys() != self._stored.keys():
            self._slot.save(self._current)

    def _key_of(self, object_id: ObjectId) -> str:
        """Return a text that changes whenever the object does, or "" if there is no quick way to tell that."""
        path = object_id.path
        if path not in self._identities:
            self._identities[path] = quick_identity(self._origins.get(path, path))
        identity = self._identities[path]
        return f"{identity} {object_id.offset} {object_id.size}" if identity else ""
