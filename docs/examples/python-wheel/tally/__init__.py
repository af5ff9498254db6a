"""Two extension modules that share a total on the device. They may be imported in any order."""

import ctypes
from pathlib import Path

ctypes.CDLL(Path(__file__).with_name("libjoined.so"))
