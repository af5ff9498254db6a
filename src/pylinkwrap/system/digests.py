"""Computes the hashes of file contents, and the keys of the cache."""

from __future__ import annotations

from _blake2 import blake2b  # hashlib's own, without the time hashlib takes to load OpenSSL

from pylinkwrap import __version__
from pylinkwrap.formats.binary import ByteRange

KEY_VERSION = 4
DIGEST_SIZE = 20


def new_hash() -> blake2b:
    """Return an empty hash of the kind that all our digests use."""
    return blake2b(digest_size=DIGEST_SIZE)


def make_key(purpose: str, fields: list[tuple[str, str]]) -> str:
    """Return a cache key for these named values. Only code in `jobs/` calls this.

    Each value is hashed with its name and its length, so different inputs cannot give the same key.
    """
    state = new_hash()
    for tag, value in [("version", f"{KEY_VERSION} {__version__}"), ("purpose", purpose), *fields]:
        data = value.encode("utf-8", "surrogatepass")
        state.update(b"%s %d %s\n" % (tag.encode(), len(data), data))
    return state.hexdigest()


def stable_hash(purpose: str, fields: dict[str, str]) -> str:
    """Return a hash for a name or an order that has to be the same in every checkout and with every toolchain."""
    return make_key(purpose, list(fields.items()))


def digest(*parts: ByteRange) -> str:
    """Return the content hash of these bytes, taken in order."""
    state = new_hash()
    for part in parts:
        for chunk in part.chunks():
            state.update(chunk)
    return state.hexdigest()
