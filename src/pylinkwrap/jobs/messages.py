"""Rewrites a tool's messages so that they name the user's files, and not our temporary ones.

The cache stores messages in a neutral form, because the next link may have other names for the same inputs. In that
form a file is NUL, its position among the job's inputs, NUL. For any other file of ours, the position is empty.
"""

from __future__ import annotations

from pylinkwrap.jobs.job import Job

_MARK = "\0"


def without_paths(printed: str, job: Job, folders: list[str]) -> str:
    """Return the neutral form of a tool's messages. `folders` are those of our temporary files."""
    printed = printed.replace(_MARK, "")
    for folder in dict.fromkeys(folders):
        printed = printed.replace(folder, _MARK).replace(folder.replace("\\", "/"), _MARK)

    positions = {file.name: str(position) for position, file in enumerate(job.inputs)}
    neutral, *after_each_folder = printed.split(_MARK)
    for text in after_each_folder:
        name = _leading_file_name(text)
        neutral += _MARK + positions.get(name, "") + _MARK + text[len(name) :]
    return neutral


def with_labels(neutral: str, job: Job) -> str:
    """Turn messages in the neutral form into text that names the user's files."""
    inputs = job.inputs
    fields = neutral.split(_MARK)
    for index in range(1, len(fields), 2):
        position = fields[index]
        fields[index] = inputs[int(position)].label if position else "(the linked device code)"
    return "".join(fields)


def _leading_file_name(text: str) -> str:
    """Return the file name at the start of the text, without a full stop that follows it."""
    for length, character in enumerate(text):
        if not (character.isalnum() or character in "._+-"):
            return text[:length].rstrip(".")
    return text.rstrip(".")
