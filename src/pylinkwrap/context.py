"""What a link needs from the world."""

from __future__ import annotations

from pylinkwrap.host.arguments.options import Options
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.process import Children
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import Toolchain


class Context(Record):
    options: Options
    cache: Cache
    children: Children  # for questions to tools, which even a dry run asks
    runner: Runner  # for work
    diagnostics: Diagnostics
    toolchains: Toolchains
    llvm: int = 0  # the major version that made the objects; 0 if they do not tell

    @property
    def environment(self) -> dict[str, str]:
        return self.children.environment

    @property
    def toolchain(self) -> Toolchain:
        """Resolved when first asked for; a link without device code needs none."""
        return self.toolchains.get(self.options.toolchain, self.llvm)

    def following(self, llvm: int) -> Context:
        """With the tools that suit objects from that LLVM."""
        return self._replace(llvm=llvm)
