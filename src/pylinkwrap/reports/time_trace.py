"""`--wrapper-time-trace`: the tools that ran, in Chrome's trace event format."""

from __future__ import annotations

import json

from pylinkwrap.jobs.runner import Timing


def write_time_trace(path: str, timings: list[Timing], granularity: int) -> None:
    origin = min((timing.start for timing in timings), default=0)
    events = [
        {"name": tool, "ph": "X", "pid": 1, "tid": thread, "ts": round((start - origin) * 1e6), "dur": duration}
        for tool, thread, start, end in timings
        if (duration := round((end - start) * 1e6)) >= granularity
    ]
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"traceEvents": events}, file, indent=1)
