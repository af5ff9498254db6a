"""What differs between the GPUs."""

import re
from typing import NamedTuple


class Processor(NamedTuple):
    name: str
    major: int
    minor: int
    stepping: int

    @classmethod
    def named(cls, name):
        found = re.fullmatch(r"gfx(9|1[012])([0-9a-f])([0-9a-f])", name)
        if not found:
            raise ValueError(f"{name} cannot be emulated; name a GPU from gfx9 to gfx12, such as gfx90a")
        return cls(name, int(found[1]), int(found[2], 16), int(found[3], 16))

    @property
    def is_rdna(self):
        return self.major >= 10

    @property
    def has_unified_registers(self):
        """Whether vector and accumulation registers share one file."""
        return self.name in ("gfx90a", "gfx942", "gfx950")

    @property
    def packs_item_ids(self):
        return self.major >= 11 or self.has_unified_registers
