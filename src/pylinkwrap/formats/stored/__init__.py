"""This folder has the formats that pylinkwrap itself stores in users' files. Each later release has to read them."""
