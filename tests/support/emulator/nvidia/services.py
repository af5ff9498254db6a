"""The functions that the driver supplies to kernels. Arguments and results start at R4; R20 has the return address."""

import itertools
import os
import re

from emulator.bits import as_number
from emulator.faults import Fault

_CONVERSION = re.compile(rb"%([-+ #0]*\d*(?:\.\d+)?)(h*|l*|z)([a-zA-Z%])")


def _load(thread, address, size):
    memory, place = thread.generic(address)
    return memory.load(place, size)


def _text(thread, address):
    return bytes(itertools.takewhile(bool, (_load(thread, at, 1) for at in itertools.count(address))))


def _print(thread):
    address = thread.wide("R6")

    def converted(found):
        nonlocal address
        flags, length, letter = found.groups()
        if letter == b"%":
            return letter
        size = 8 if letter in b"spfegFEG" or length[:1] in (b"l", b"z") else 4
        address += -address % size + size
        bits = _load(thread, address - size, size)
        kind = "f" if letter in b"fegFEG" else "i" if letter in b"di" else "u"
        value = _text(thread, bits) if letter == b"s" else as_number(bits, f"{kind}{8 * size}")
        return (b"%#x" if letter == b"p" else b"%" + flags + letter) % value

    os.write(1, _CONVERSION.sub(converted, _text(thread, thread.wide("R4"))))
    return 0


def _fail(thread):
    raise Fault(f"the assertion {_text(thread, thread.wide('R4')).decode()} failed")


_FUNCTIONS = {
    "vprintf": _print,
    "malloc": lambda thread: thread.launch.gpu.allocate(thread.wide("R4")),
    "free": lambda thread: 0,
    "__assertfail": _fail,
}
ADDRESSES = {name: 0x100 * number for number, name in enumerate(_FUNCTIONS, 1)}
BY_ADDRESS = {ADDRESSES[name]: function for name, function in _FUNCTIONS.items()}


def call(address, threads):
    for thread in threads:
        thread.put("R4", BY_ADDRESS[address](thread), 2)
        thread.pc = thread.wide("R20")
