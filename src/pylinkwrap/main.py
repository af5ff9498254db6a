"""The entry point of every name we go by."""

import sys

from pylinkwrap.system.startup import start_quickly


def main() -> None:
    modules = start_quickly()
    from pylinkwrap.commands.dispatch import dispatch, run_and_exit  # this and all after it come from those modules

    run_and_exit(lambda: dispatch(sys.argv), modules)
