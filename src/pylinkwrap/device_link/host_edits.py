"""Lets a full LTO link reuse its last result after an edit of host code.

Such an edit still changes the device's bitcode in two ways. Debug information has a checksum of each source file, and
inline assembly has its offset in the preprocessed source. Neither changes the machine code.

So each link that has to run stores its bitcode. The next one that misses the cache compares the files that have changed
with the stored ones; see `last_lto.py`. A link that hits the cache does none of this.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.jobs.job import Job
from pylinkwrap.model.image import BITCODE, form_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe


def surviving_host_edits(job: Job, link: DeviceLink) -> Recipe:
    """Return a recipe that runs an LTO job, unless only host code has changed since the job last ran."""
    runner = link.parent.runner
    bitcode = []
    if job.cacheable and runner.uses_cache and not link.keeps_bitcode and not runner.has_stored(job):
        bitcode = [file for file in job.inputs if not file.make and form_of(file.content) == BITCODE]
    if not bitcode:
        (outcome,) = yield [job]
        return outcome

    from pylinkwrap.device_link.last_lto import LastLto  # a cached relink does not come here

    last = LastLto(job, bitcode, link)
    last.reuse_if_possible()
    (outcome,) = yield [job]
    if not outcome.cached:
        last.replace()
    return outcome
