"""A tool run as a value, the runners that carry it out, and the cache of its results."""
