"""The state of one wave. It has only the registers that its kernel's descriptor asks for."""

from emulator.bits import as_bits, as_number, is_float, mask, width_of
from emulator.decoding import (
    ACCUMULATION,
    CONDITION,
    CONSTANT,
    EXEC,
    M0,
    SCALAR,
    SCALAR_FILE_SIZE,
    SHUFFLED,
    VCC,
    VECTOR,
    Operand,
)
from emulator.faults import Fault
from emulator.memory import Segment

_WORD = mask(32)
_LARGEST_INLINE_INTEGER = 64


class Wave:
    def __init__(self, processor, descriptor, memory, lds, scratch_size):
        self.processor, self.memory, self.lds = processor, memory, lds
        self.pc, self.lanes, self.scc = descriptor.entry, descriptor.lanes, False
        self.scratch = [Segment("scratch", scratch_size) for _ in range(self.lanes)]
        self.exec = Operand(SCALAR, EXEC, self.lanes // 32)
        self.vcc = Operand(SCALAR, VCC, self.lanes // 32)
        self.m0 = Operand(SCALAR, M0, 1)
        self.indexed_operands = 0  # bits for sources 0 to 2 and the destination, to which m0 is added
        counts = descriptor.registers
        self.scalars = [0] * SCALAR_FILE_SIZE
        self.vectors = [[0] * self.lanes for _ in range(counts.vector)]
        self._files = {VECTOR: self.vectors, ACCUMULATION: [[0] * self.lanes for _ in range(counts.accumulation)]}
        self._counts = {SCALAR: counts.scalar, VECTOR: counts.vector, ACCUMULATION: counts.accumulation}
        self._pending, self._skipped = [], set()

    def active_lanes(self):
        active = self.read(self.exec)
        return [lane for lane in range(self.lanes) if active >> lane & 1 and lane not in self._skipped]

    def shuffle(self, values, words, skipped):
        self._files[SHUFFLED] = [[value >> 32 * word & _WORD for value in values] for word in range(words)]
        self._counts[SHUFFLED], self._skipped = words, skipped

    def read(self, operand, lane=0):
        """An operand's bits, before any modifier."""
        if operand.file == CONSTANT:
            return operand.first
        if operand.file == CONDITION:
            return int(self.scc)
        bits = 0
        for number in reversed(self._numbers(operand)):
            word = self.scalars[number] if operand.file == SCALAR else self._files[operand.file][number][lane]
            bits = bits << 32 | word
        return bits >> 16 if operand.half == "h" else bits

    def source_bits(self, operand, kind, lane=0):
        """The bits of a source of that type. A constant's depend on the type."""
        bits = self.read(operand, lane)
        if isinstance(bits, float):
            return as_bits(bits, "f" + kind[1:] if is_float(kind) or kind.endswith("64") else "f32")
        if operand.file == CONSTANT and kind == "f64" and _LARGEST_INLINE_INTEGER < bits <= _WORD:
            return bits << 32
        return bits

    def number(self, operand, kind, lane=0):
        return with_modifiers(self.source_bits(operand, kind, lane), operand, kind)

    def write(self, operand, bits, lane=0):
        if operand.half:
            shift = 16 if operand.half == "h" else 0
            bits = self.read(operand._replace(half=""), lane) & ~(0xFFFF << shift) | (bits & 0xFFFF) << shift
        for number in self._numbers(operand):
            if operand.file == SCALAR:
                self.scalars[number] = bits & _WORD
            else:
                self._files[operand.file][number][lane] = bits & _WORD
            bits >>= 32

    def write_later(self, operand, bits, lane=0):
        """All lanes, and both halves of a dual instruction, read before any of them writes."""
        self._pending.append((operand, bits, lane))

    def commit(self):
        for operand, bits, lane in self._pending:
            self.write(operand, bits, lane)
        self._pending.clear()
        self._skipped.clear()

    def _numbers(self, operand):
        end = operand.first + operand.count
        is_special = operand.file == SCALAR and operand.first >= VCC
        if operand.count and not is_special and end > self._counts[operand.file]:
            raise Fault(f"register {operand.file}{end - 1} is beyond the kernel's {self._counts[operand.file]}")
        return range(operand.first, end)


def with_modifiers(bits, operand, kind):
    """Negation and the absolute value act on the sign bit, whatever the type."""
    sign = 1 << width_of(kind) - 1
    if operand.absolute:
        bits &= ~sign
    if operand.negated:
        bits ^= sign
    return as_number(bits, kind)
