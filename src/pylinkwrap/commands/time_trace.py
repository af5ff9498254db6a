"""Implements `--wrapper-time-trace`, which records the tools that ran in Chrome's trace event format."""

from __future__ import annotations

import json

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.runner import Runner


def write_time_trace(path: str, runner: Runner, granularity: int) -> None:
    """Write the trace, without the runs that took less than `granularity` microseconds."""
    timings = runner.timings
    origin = min((timing.start for timing in timings), default=0)
    events = []
    for tool, thread, start, end, files in timings:
        if (duration := round((end - start) * 1e6)) >= granularity:
            name = f"{tool}: {', '.join(files)}" if files else tool
            moment = round((start - origin) * 1e6)
            events.append({"name": name, "ph": "X", "pid": 1, "tid": thread, "ts": moment, "dur": duration})
    runner.write_output(path, [ByteRange.of_bytes(json.dumps({"traceEvents": events}, indent=1).encode())])
