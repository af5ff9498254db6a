"""This folder deals with the host link: its arguments, its inputs, the linkers that may run it, and trial links."""
