"""Which objects the host takes, which of their entries are ours to bind, and their device code."""
