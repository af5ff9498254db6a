"""nvdisasm's text as instructions. An operand stays text, with each symbol replaced by its address.

/*OFFSET*/ [@GUARD] NAME.MODIFIER... OPERAND, ... ;     a symbol is `(NAME), 32@lo(NAME) or 32@hi((NAME + LABEL@srel))
"""

import re
import subprocess
import tempfile
from typing import NamedTuple

from emulator.faults import Fault

SIZE = 16
_LINE = re.compile(r"^\s*\.section\s+([^,\s]+)|^(\S+):$|^\s*/\*(\w+)\*/\s*(.*?)\s*;", re.MULTILINE)
_REFERENCE = re.compile(r"(32@lo|32@hi|`)\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")


class Instruction(NamedTuple):
    text: str
    guard: str
    name: str
    modifiers: tuple
    operands: tuple


class Code:
    def __init__(self, lines, addresses, offsets):
        self._lines, self._addresses, self._offsets, self._parsed = lines, addresses, offsets, {}

    def __getitem__(self, address):
        if address not in self._parsed:
            if address not in self._lines:
                raise Fault(f"a jump to {address:#x}, where there is no code")
            self._parsed[address] = self._parse(self._lines[address])
        return self._parsed[address]

    def _parse(self, text):
        plain = _REFERENCE.sub(self._resolve, re.sub(r"\.reuse|\(\*.*\*\)", "", text))
        guard, words, rest = re.match(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", plain).groups()
        operands = re.split(r",\s*|\s+(?=-?0x)(?![^\[]*\])", rest.strip().replace("] [", "][")) if rest else ()
        name, *modifiers = words.split(".")
        return Instruction(text, guard, name, tuple(modifiers), tuple(operands))

    def _resolve(self, reference):
        total = sum(map(self._value, re.findall(r"[^\s()+]+", re.sub(r"@?fun@\w+", "", reference[2]))))
        return hex({"32@lo": total & 0xFFFFFFFF, "32@hi": total >> 32}.get(reference[1], total))

    def _value(self, term):
        name = term.removesuffix("@srel")
        if name != term:
            return self._offsets[name]
        if name in self._addresses:
            return self._addresses[name]
        if name.lstrip("-")[0].isdigit():
            return int(name, 0)
        raise Fault(f"a relocation against {name} is unresolved")


def _repeated(symbols, listing):
    """nvdisasm gives rising numbers to the symbols that repeat a name."""
    numbers = {}
    for name, number in re.findall(r"\.map_symbolname (\S+)__(\d+) ", listing):
        numbers.setdefault(name, set()).add(int(number))
    return {
        f"{name}__{number}": address
        for name, places in symbols.items()
        for number, address in zip(sorted(numbers.get(name, ())), places[1:], strict=False)
    }


def disassemble(cubin, section_starts, symbols, nvdisasm):
    """`symbols` has each name's addresses, in the order of the symbol table."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.run([nvdisasm, "-c", file.name], capture_output=True, text=True, check=True).stdout
        addresses = {name: places[0] for name, places in symbols.items()}
        if any(name and len(places) > 1 for name, places in symbols.items()):
            whole = subprocess.run([nvdisasm, file.name], capture_output=True, text=True, check=True).stdout
            addresses |= _repeated(symbols, whole)
    lines, offsets, start, offset = {}, {}, 0, 0
    for section, label, place, text in _LINE.findall(listing):
        if section:
            # nvdisasm numbers the sections of static functions that share a name.
            name, _, number = (section, "", 0) if section in section_starts else section.rpartition("__")
            start, offset = section_starts[name][int(number)], 0
        elif label:
            addresses[label], offsets[label] = start + offset, offset
        else:
            lines[start + int(place, 16)] = text
            offset = int(place, 16) + SIZE
    return Code(lines, addresses, offsets)
