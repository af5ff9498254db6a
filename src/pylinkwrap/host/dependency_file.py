"""`--dependency-file`: Ninja would relink for ever if it listed our temporary objects.

OUTPUT: INPUT INPUT ...     on one line (mold), or continued with backslashes
INPUT:                      an empty rule for each
"""

from __future__ import annotations

import os
import re

from pylinkwrap.cmdline.line import Additions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation


def correct_dependency_file(invocation: Invocation, additions: Additions) -> None:
    path = invocation.line.dependency_file
    ours = [*additions.objects, *(word for word in invocation.line.words if ".image.wrapper" in word)]
    plain = [value.partition("=")[2] for value in invocation.options.device_inputs]
    if not (ours or plain) or not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        text = os.fsdecode(file.read())
    for each in ours:
        for spelling in dict.fromkeys(
            form for name in (each, os.path.normpath(each)) for form in (name, _escape(name))
        ):
            text = re.sub(rf"\n\n?{re.escape(spelling)}:(?=\n)", "", text)
            text = re.sub(rf"( \\\n)? +{re.escape(spelling)}(?=\s)", "", text)
    first_rule = re.search(r"(?<!\\)\n|\Z", text)
    assert first_rule is not None
    added = "".join(f" \\\n {_escape(each)}" for each in plain)
    text = (
        text[: first_rule.start()]
        + added
        + text[first_rule.start() :]
        + "".join(f"\n{_escape(each)}:\n" for each in plain)
    )
    with open(path, "wb") as file:
        file.write(os.fsencode(text))


def _escape(path: str) -> str:
    return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")
