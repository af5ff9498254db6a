"""The host link: its arguments, its inputs, the linkers that may do it, and trial links."""
