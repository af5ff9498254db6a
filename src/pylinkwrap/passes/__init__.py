"""The phases of a link. `pipeline.py` calls them in order."""
