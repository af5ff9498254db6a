"""Runs tools. A `Job` describes one run, a `Runner` carries it out, and the cache keeps its result."""
