"""What the links of several devices have in common: the request, its options, ld.lld, and editing device code."""
