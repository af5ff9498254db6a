"""Runs the program for `python -m pylinkwrap`."""

from pylinkwrap.main import main

main()
