"""Compares the size of each variable that has an entry with its size in the images. The link and `verify` use this."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.base import is_ordinary_variable
from pylinkwrap.runtimes.table import OPENMP
from pylinkwrap.verification.checks import wording

_MOST_REPORTED = 6


def check_entry_sizes(entries: list[Entry], images: list[Image]) -> list[Finding]:
    """Report each variable whose copies differ in size. It is only a warning where the program runs regardless."""
    variables = [entry for entry in entries if is_ordinary_variable(entry)]
    findings = {}
    for image in images:
        for entry in variables:
            size = image.contents.sizes.get(entry.name) if entry.runtime in image.runtimes else None
            if size and size != entry.size:
                is_harmless = entry.runtime == OPENMP and not image.target.traits.is_gpu
                findings[entry.name] = Finding(WARN if is_harmless else ERROR, wording.wrong_size(entry, image, size))
    return list(findings.values())[:_MOST_REPORTED]
