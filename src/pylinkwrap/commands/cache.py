"""Implements `pylinkwrap cache stats` and `pylinkwrap cache clear`."""

from __future__ import annotations

import os

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import percentage
from pylinkwrap.commands.schema import CacheReport
from pylinkwrap.errors import UsageError
from pylinkwrap.jobs.cache import Cache, user_cache
from pylinkwrap.jobs.cache_folder import RESULTS
from pylinkwrap.jobs.eviction import COUNTED, clear, entries_in, thinlto_files
from pylinkwrap.system.wording import in_bytes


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
            _print_statistics(_statistics(cache))
        return 0


def _print_statistics(report: CacheReport) -> None:
    lookups = report.hits + report.misses
    size = f"{in_bytes(report.bytes)} of {in_bytes(report.limit_bytes)}"
    lines = {
        "folder": report.folder,
        "enabled": "yes" if report.enabled else "no (PYLINKWRAP_CACHE)",
        "results": f"{report.entries:,}",
        "size": f"{size} ({percentage(report.bytes, report.limit_bytes) or '0%'})",
        "ThinLTO's cache": in_bytes(report.thinlto_bytes),
        "hits": f"{report.hits:,}",
        "misses": f"{report.misses:,}",
        "hit rate": percentage(report.hits, lookups) or "no lookups yet",
        "evictions": f"{report.evictions:,}",
    }
    for name, value in lines.items():
        print(f"{name:<17}{value}")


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
