"""`--dependency-file`: Ninja would relink for ever if it listed our temporary objects.

OUTPUT: INPUT INPUT ...     on one line (mold), or continued with backslashes
INPUT:                      an empty rule for each
"""

from __future__ import annotations

import os

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.model.link import Link

_CONTINUED = " \\\n"


def correct_dependency_file(command: LinkCommand, link: Link) -> None:
    """It gets the files that ours were made from in their place."""
    if not command.dependency_file or not os.path.isfile(command.dependency_file):
        return
    with open(command.dependency_file, "rb") as file:
        text = os.fsdecode(file.read())
    workspace, options = link.runner.workspace, link.options
    temporary = [path for path in workspace.files() if _escape(os.path.basename(path)) in text or path in text]
    temporary += [word for word in command.words if ".image.wrapper" in word]
    given = [
        value.partition("=")[2]
        for value in (*options.device_inputs, *options.override_images, *options.bitcode_libraries)
        if not (options.as_hip_link and value.startswith("hip-"))  # clang's temporary files
    ]
    added = list(filter(os.path.isfile, dict.fromkeys([*workspace.origins.values(), *given])))
    if temporary or added:
        with open(command.dependency_file, "wb") as file:
            file.write(os.fsencode(corrected(text, temporary, added)))


def corrected(text: str, removed: list[str], added: list[str]) -> str:
    for path in removed:
        for spelling in {form for name in (path, os.path.normpath(path)) for form in (name, _escape(name))}:
            for before in ("\n\n", "\n"):
                text = text.replace(f"{before}{spelling}:\n", "\n")
            for before in (_CONTINUED + "  ", _CONTINUED + " ", " "):
                for after in (" ", "\n"):
                    text = text.replace(before + spelling + after, after)
    first_rule_length = len(text.replace(_CONTINUED, "   ").partition("\n")[0])
    prerequisites = "".join(f"{_CONTINUED} {_escape(path)}" for path in added)
    empty_rules = "".join(f"\n{_escape(path)}:\n" for path in added)
    return text[:first_rule_length] + prerequisites + text[first_rule_length:] + empty_rules


def _escape(path: str) -> str:
    return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")
