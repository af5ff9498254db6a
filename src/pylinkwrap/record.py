"""Defines `Record`, the base class of our frozen values, and a matching `Generic`.

The type checker sees `typing.NamedTuple`. At run time we use the small copy below, because importing `typing` or
`dataclasses` takes longer than all our own work on a plain link. For the same reason, the modules that a plain link
or a small relink imports write `TYPE_CHECKING = False` instead of importing that name.
"""

from __future__ import annotations

__all__ = ["Generic", "Record", "TypeVar"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generic, TypeVar
    from typing import NamedTuple as Record
else:
    from _collections import _tuplegetter  # what `namedtuple` has for its fields

    TypeVar = str

    class Generic:
        def __class_getitem__(cls, _parameters):
            return cls

    class _Fields(tuple):
        """Provides the methods of a named tuple."""

        __slots__ = ()

        def __new__(cls, *values, **named):
            if named or len(values) != len(cls._fields):
                rest = cls._fields[len(values) :]
                if len(values) > len(cls._fields) or not named.keys() <= set(rest):
                    raise TypeError(f"{cls.__name__} has the fields {cls._fields}")
                values += tuple([named[name] if name in named else cls._defaults[name] for name in rest])
            return tuple.__new__(cls, values)

        _make = classmethod(tuple.__new__)  # from all the values in order; the quickest way

        def _replace(self, **changes):
            values = tuple(map(changes.pop, self._fields, self))
            if changes:
                raise TypeError(f"{type(self).__name__} has the fields {self._fields}")
            return tuple.__new__(type(self), values)

        def __repr__(self):
            pairs = (f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True))
            return f"{type(self).__name__}({', '.join(pairs)})"

    class _RecordType(type):
        """Turns the annotations of a `Record` subclass into the fields of a tuple."""

        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            # From Python 3.14 on, a module without `from __future__ import annotations` gets a function instead.
            fields = tuple(namespace.get("__annotations__") or namespace["__annotate_func__"](1))
            defaults = {field: namespace[field] for field in fields if field in namespace}
            namespace.update({field: _tuplegetter(at, None) for at, field in enumerate(fields)})
            namespace.update(__slots__=(), _fields=fields, _defaults=defaults)
            return type(name, (_Fields,), namespace)

    class Record(metaclass=_RecordType):
        """Base of frozen values with named, annotated fields."""
