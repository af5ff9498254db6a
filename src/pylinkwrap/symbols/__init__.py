"""Which definition of a symbol wins, and what mangled names mean."""
