"""One thread's registers and memories, and what operands mean to it.

Each thread has its own copy of the uniform registers, which gives the same results.
"""

import functools
import re

from emulator.bits import as_bits, as_number, mask
from emulator.faults import Fault, Unknown
from emulator.memory import Segment

WORD = mask(32)
SHARED_WINDOW, LOCAL_WINDOW = 1 << 48, 2 << 48  # where those memories are among generic addresses
STACK_TOP = 0xFFFCA0
_FIXED = {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1}
_SPECIAL_FLOATS = {"QNAN": "nan", "+QNAN": "nan"}
_NEVER_WRITTEN = 0xCDCDCDCD


@functools.cache
def following(register, steps=1):
    return register if register in _FIXED or not steps else re.sub(r"\d+", lambda n: str(int(n[0]) + steps), register)


@functools.cache
def is_predicate(operand):
    return re.fullmatch(r"!?U?P[T\d]", operand) is not None


class Stack(Segment):
    """It grows down from STACK_TOP."""

    def __init__(self, size):
        super().__init__("stack", size)
        self._size = size

    def _offset(self, address):
        if address < STACK_TOP - self._size:
            raise Fault(f"a stack depth of {STACK_TOP - address} bytes is beyond the kernel's {self._size}")
        return address - STACK_TOP + self._size

    def read(self, address, size):
        return super().read(self._offset(address), size)

    def write(self, address, data):
        super().write(self._offset(address), data)


class Thread:
    def __init__(self, launch, shared, lane, special):
        self.launch, self.shared, self.lane, self.special = launch, shared, lane, special
        self.local, self.pc = Stack(launch.stack), launch.kernel.address
        self.registers = dict(_FIXED)
        self.waits_for = None  # at an instruction that other threads have to reach too

    def get(self, operand):
        """Its 32 bits. A negation is the complement plus one, so it may have a 33rd, which carries."""
        value = self.registers.get(operand)
        if value is not None:
            return value
        first = operand[0]
        if first.isdigit() or operand.startswith("-0x"):
            return int(operand, 0) & WORD
        if first in "!~-":
            value = self.get(operand[1:])
            return value ^ 1 if first == "!" else (value ^ WORD) + (first == "-")
        if first == "c":
            return self.constant(operand, 4)
        if not re.fullmatch(r"U?[RP]\d+|B\d+", operand):
            raise Unknown
        self._check(operand)
        return _NEVER_WRITTEN if "R" in operand else 0

    def put(self, register, value, words=1):
        for word in range(words):
            name = following(register, word)
            if name not in self.registers:
                self._check(name)
            if name not in _FIXED:
                self.registers[name] = value >> 32 * word & WORD

    def _check(self, register):
        if register[0] == "R" and int(register[1:]) >= self.launch.kernel.registers:
            raise Fault(f"register {register} is beyond the kernel's {self.launch.kernel.registers}")

    def wide(self, operand, words=2):
        if operand[0] == "c":
            return self.constant(operand, 4 * words)
        if operand[0] in "-~":
            return (self.wide(operand[1:], words) ^ mask(32 * words)) + (operand[0] == "-")
        if operand[0].isdigit():
            return int(operand, 0)
        return sum(self.get(following(operand, word)) << 32 * word for word in range(words))

    def number(self, operand, kind):
        """As an integer type such as i32, or as a float, whose literals are decimal."""
        if kind[0] != "f":
            register, _, part = operand.partition(".")
            shift = int(part[1]) * (8 if part[0] == "B" else 16) if part else 0
            return as_number(self.wide(register) if kind.endswith("64") else self.get(register) >> shift, kind)
        if operand[0] == "-":
            return -self.number(operand[1:], kind)
        if operand[0] == "|":
            return abs(self.number(operand.strip("|"), kind))
        if operand[0] in "RUc" or operand.startswith("0x"):
            return as_number(self.wide(operand) if kind == "f64" else self.get(operand), kind)
        return float(_SPECIAL_FLOATS.get(operand.strip(), operand))

    def put_number(self, register, number, kind):
        if kind[0] == "f":
            self.put(register, as_bits(number, kind), 1 + (kind == "f64"))
        else:
            self.put(register, number, 1 + kind.endswith("64"))

    def constant(self, operand, size):
        bank, _, place = operand[2:].partition("]")
        return self.launch.constant(int(bank, 0), self.address(place) & WORD, size)

    def address(self, operand):
        return sum(map(self._term, operand[operand.rindex("[") + 1 : -1].split("+")))

    def _term(self, term):
        register, _, modifier = term.strip().partition(".")
        if "x" in register:
            return int(register, 0)
        if modifier == "64":
            return self.wide(register)
        return self.get(register) * (int(modifier[1:]) if modifier.startswith("X") else 1)

    def generic(self, address):
        """The memory that a generic address is in, and the address there."""
        window = address & ~WORD
        own = {SHARED_WINDOW: self.shared, LOCAL_WINDOW: self.local}.get(window)
        return (own, address & WORD) if own else (self.launch.gpu.memory, address)
