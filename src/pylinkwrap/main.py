"""The entry point of the program, under each of its names: `pylinkwrap`, `ld.pylinkwrap` and the shims."""

import sys

from pylinkwrap.system.startup import start_quickly


def main() -> None:
    """Run the command that the program's name and arguments ask for, and exit."""
    modules = start_quickly()
    from pylinkwrap.commands.dispatch import dispatch, run_and_exit  # this and all after it come from those modules

    run_and_exit(lambda: dispatch(sys.argv), modules)
