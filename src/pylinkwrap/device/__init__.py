"""From device code to one linked image per target."""
