"""The first phases of a link: finding the objects that the host link uses, their entries, and their device code."""
