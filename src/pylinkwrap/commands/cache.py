"""Implements `pylinkwrap cache stats` and `pylinkwrap cache clear`."""

from __future__ import annotations

import os

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.schema import CacheReport
from pylinkwrap.errors import UsageError
from pylinkwrap.jobs.cache import Cache, user_cache
from pylinkwrap.jobs.cache_folder import RESULTS
from pylinkwrap.jobs.eviction import COUNTED, clear, entries_in, thinlto_files


class CacheCommand(Command):
    """Show what the cache holds (stats), or empty it (clear)."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap cache stats\n"
    json = cli.Flag("--json", help="Print the statistics as JSON")

    def main(self, action: str = "stats") -> int:
        cache = user_cache()
        if action == "clear":
            clear(cache)
        elif action != "stats":
            raise UsageError(f"cache {action}: the action must be stats or clear", 2)
        elif self.json:
            print(_statistics(cache).as_json())
        else:
            for name, value in _statistics(cache).model_dump(exclude={"schema_version"}).items():
                print(f"{name.replace('_', ' '):<15}{value}")
        return 0


def _statistics(cache: Cache) -> CacheReport:
    """Return what the cache holds. A counter is a file that grows by one byte for each event."""
    results = entries_in(cache, RESULTS)
    paths = {counter: cache.counter_path(counter) for counter in COUNTED}
    counts = {counter: os.path.getsize(path) for counter, path in paths.items() if os.path.isfile(path)}
    return CacheReport(
        folder=cache.root,
        enabled=cache.reuses_results,
        entries=len(results),
        bytes=sum(file.size for file in results),
        limit_bytes=cache.size_limit,
        thinlto_bytes=sum(file.size for file in thinlto_files(cache)),
        hits=counts.get("hits", 0),
        misses=counts.get("misses", 0),
        evictions=counts.get("evictions", 0),
    )


COMMAND = CacheCommand
