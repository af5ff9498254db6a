"""The frozen values that pass between the phases of a link. `link.py` has the one that every phase is given."""
