"""Host entries against device images: binding, checks and leaks."""
