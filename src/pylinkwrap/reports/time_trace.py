"""`--wrapper-time-trace`: the tools that ran, in Chrome's trace event format."""

from __future__ import annotations

import json

from pylinkwrap.formats.binary import Extent
from pylinkwrap.jobs.runner import Runner


def write_time_trace(path: str, runner: Runner, granularity: int) -> None:
    timings = runner.timings
    origin = min((timing.start for timing in timings), default=0)
    events = [
        {"name": tool, "ph": "X", "pid": 1, "tid": thread, "ts": round((start - origin) * 1e6), "dur": duration}
        for tool, thread, start, end in timings
        if (duration := round((end - start) * 1e6)) >= granularity
    ]
    runner.write_output(path, [Extent.of_bytes(json.dumps({"traceEvents": events}, indent=1).encode())])
