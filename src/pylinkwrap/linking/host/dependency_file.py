"""Corrects the file of `--dependency-file`. Ninja would relink for ever if that file listed our temporary objects.

The file is a fragment of a makefile:

    OUTPUT: INPUT INPUT ...     on one line (mold), or continued with backslashes
    INPUT:                      an empty rule for each input
"""

from __future__ import annotations

import os

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.model.link import Link

_CONTINUED = " \\\n"


def correct_dependency_file(command: LinkCommand, link: Link) -> None:
    """Replace our temporary files in the dependency file by the files that they were made from."""
    if not command.dependency_file or not os.path.isfile(command.dependency_file):
        return
    with open(command.dependency_file, "rb") as file:
        text = os.fsdecode(file.read())

    workspace = link.runner.workspace
    temporary = [path for path in workspace.files() if _escape(os.path.basename(path)) in text or path in text]
    temporary += [word for word in command.words if ".image.wrapper" in word]  # from LLVM's wrapper

    options = link.options
    sources = list(workspace.origins.values())
    for value in (*options.device_inputs, *options.override_images, *options.bitcode_libraries):
        is_clangs_temporary = options.as_hip_link and value.startswith("hip-")
        if not is_clangs_temporary:
            sources.append(value.partition("=")[2])
    added = list(filter(os.path.isfile, dict.fromkeys(sources)))

    if temporary or added:
        with open(command.dependency_file, "wb") as file:
            file.write(os.fsencode(corrected(text, temporary, added)))


def corrected(text: str, removed: list[str], added: list[str]) -> str:
    """Return the text of a dependency file without the `removed` inputs, and with the `added` ones."""
    for path in removed:
        normalised = os.path.normpath(path)
        for spelling in {path, _escape(path), normalised, _escape(normalised)}:
            text = _without_input(text, spelling)

    first_rule_length = len(text.replace(_CONTINUED, "   ").partition("\n")[0])
    prerequisites = "".join(f"{_CONTINUED} {_escape(path)}" for path in added)
    empty_rules = "".join(f"\n{_escape(path)}:\n" for path in added)
    return text[:first_rule_length] + prerequisites + text[first_rule_length:] + empty_rules


def _without_input(text: str, spelling: str) -> str:
    """Remove an input's empty rule from a dependency file, and its name from the prerequisites."""
    for before in ("\n\n", "\n"):
        text = text.replace(f"{before}{spelling}:\n", "\n")
    for before in (_CONTINUED + "  ", _CONTINUED + " ", " "):
        for after in (" ", "\n"):
            text = text.replace(before + spelling + after, after)
    return text


def _escape(path: str) -> str:
    """Spell a path as make reads it."""
    return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")
