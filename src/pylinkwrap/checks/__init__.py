"""Whether a program will load, and launch the right kernels. The link and `pylinkwrap verify` both ask here."""
