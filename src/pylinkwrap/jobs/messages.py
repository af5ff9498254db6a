"""A tool's messages with the user's names in place of our temporary files.

In between, and in the cache, a file is NUL, its place among the job's inputs, NUL. Any other file of ours has no place.
"""

from __future__ import annotations

from pylinkwrap.jobs.job import Job

_MARK = "\0"


def without_paths(printed: str, job: Job, folders: list[str]) -> str:
    printed = printed.replace(_MARK, "")
    for folder in dict.fromkeys(folders):
        printed = printed.replace(folder, _MARK).replace(folder.replace("\\", "/"), _MARK)
    places = {file.name: str(place) for place, file in enumerate(job.inputs)}
    neutral, *pieces = printed.split(_MARK)
    for piece in pieces:
        name = _leading_file_name(piece)
        neutral += _MARK + places.get(name, "") + _MARK + piece[len(name) :]
    return neutral


def with_labels(neutral: str, job: Job) -> str:
    pieces, inputs = neutral.split(_MARK), job.inputs
    pieces[1::2] = [inputs[int(place)].label if place else "(the linked device code)" for place in pieces[1::2]]
    return "".join(pieces)


def _leading_file_name(text: str) -> str:
    for length, character in enumerate(text):
        if not (character.isalnum() or character in "._+-"):
            return text[:length].rstrip(".")
    return text.rstrip(".")
