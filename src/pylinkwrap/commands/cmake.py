"""Implements `pylinkwrap cmake`."""

from __future__ import annotations

import os

from pylinkwrap.commands.base import Command
from pylinkwrap.toolchain.toolchain import profile_folders


class Cmake(Command):
    """Print the path of the file that makes a CMake project link through pylinkwrap."""

    DESCRIPTION_MORE = '\nExample:\n\n    cmake -B build -DCMAKE_PROJECT_INCLUDE="$(pylinkwrap cmake)"\n'

    def main(self) -> int:
        installed_folder = profile_folders()[-1]
        print(os.path.join(installed_folder, "pylinkwrap.cmake"))
        return 0


COMMAND = Cmake
