"""A producer whose objects hold one CPU object in the section `.toy_code`."""

from pylinkwrap.host.inputs.objects import EmbeddedCode, OffloadInfo
from pylinkwrap.producers.base import Producer


class Toy(Producer):
    def scan(self, place, reader):
        code = [
            EmbeddedCode("toy", "x86_64-linux-gnu", "", place.byte_range.part(section.offset, section.content))
            for section in reader.embedded(".toy_code")
        ]
        return OffloadInfo(code=tuple(code))


PRODUCER = Toy()
