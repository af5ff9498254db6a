"""Implements `pylinkwrap shims`."""

from __future__ import annotations

from pylinkwrap.commands.base import Command
from pylinkwrap.toolchain.shim_folder import install_shims


class Shims(Command):
    """Print the folder that makes clang and gcc link through pylinkwrap, creating it if need be."""

    DESCRIPTION_MORE = '\nExample:\n\n    clang -B"$(pylinkwrap shims)" a.o b.o -o app\n'

    def main(self, folder: str = "") -> int:
        print(install_shims(folder))
        return 0


COMMAND = Shims
